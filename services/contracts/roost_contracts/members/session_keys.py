"""The session keys that this node knows. Those of its own members are stored, so they outlast a restart."""

from collections import OrderedDict
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey

from roost_contracts.storage import now_ms
from roost_domain.errors import ConflictError, InvalidError
from roost_domain.relay import identity
from roost_domain.relay.envelope import DropError
from roost_domain.relay.identity import Credential, SessionKey, Signed, UntrustedError
from roost_domain.relay.members import MAX_MEMBERS
from roost_platform.streams import Stream

_KEYS_IN_MEMORY = 4 * MAX_MEMBERS
_KEY_LIFE = {"key": "3h", "signer": "840h"}
"""A key that has signed data is kept for as long as that data can be held."""


class SessionKeys:
    def __init__(self, kept: Stream, root: RSAPublicKey) -> None:
        self._kept = kept
        self._root = root
        self._keys: OrderedDict[bytes, SessionKey] = OrderedDict()
        self._signers: set[bytes] = set()

    async def checked(self, certificate: Signed, session: Signed) -> SessionKey:
        key = identity.check_credential(Credential(member=certificate, session=session), self._root)
        if not key.is_valid_at(now_ms()):
            raise UntrustedError("the session key is not valid now; check the agent's clock")
        with suppress(DropError):
            known = await self.find(key.id)
            if (known.member, known.fingerprint) != (key.member, key.fingerprint):
                raise ConflictError("this session key is certified already; make a new one", code="key_in_use")
        return key

    async def register(self, key: SessionKey) -> None:
        if key.id not in self._keys:
            await self._keep(key, "key")
            self._remember(key)

    def learn(self, credential: Credential, id: bytes) -> SessionKey:
        """A key that another node shows."""
        with suppress(InvalidError):
            if (key := identity.check_credential(credential, self._root)).id == id:
                return self._keys.get(id) or self._remember(key)
        raise DropError("unknown_key", "its credential does not lead to the root")

    async def find(self, id: bytes) -> SessionKey:
        if key := self._keys.get(id):
            self._keys.move_to_end(id)
            return key
        for kind in _KEY_LIFE if len(id) == 16 else ():
            if stored := await self._kept.last(f"{self._kept.prefix}.{kind}.{id.hex()}"):
                try:
                    key = identity.check_credential(Credential.model_validate_json(stored.data), self._root)
                except UntrustedError:
                    break  # The node had another key then.
                return self._remember(key)
        raise DropError("unknown_key", "no member has registered its session key")

    async def keep_signer(self, key: SessionKey) -> None:
        if key.id not in self._signers:
            await self._keep(key, "signer")
            self._signers.add(key.id)

    async def _keep(self, key: SessionKey, kind: str) -> None:
        subject, data = f"{self._kept.prefix}.{kind}.{key.id.hex()}", key.credential.as_bytes()
        await self._kept.append(subject, data, {"Nats-TTL": _KEY_LIFE[kind]})

    def _remember(self, key: SessionKey) -> SessionKey:
        self._keys[key.id] = key
        if len(self._keys) > _KEYS_IN_MEMORY:
            self._signers.discard(self._keys.popitem(last=False)[0])
        return key
