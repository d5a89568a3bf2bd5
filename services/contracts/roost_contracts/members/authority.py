"""The node's own keys. The bootstrap node's long-term key is the root of every chain."""

import asyncio
import os
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from roost_contracts.settings import NodeSettings
from roost_contracts.storage import now_ms
from roost_domain.errors import RoostError
from roost_domain.relay import identity
from roost_domain.relay.identity import Credential, MemberCertificate, SessionKey, SessionSigner, Signed
from roost_domain.relay.nodes import Membership
from roost_platform.streams import SequenceConflictError, Stream

_FORMAT = b"\x01"
"""Then a nonce of 12 bytes, and the key's PEM under AES-256-GCM."""


def read_key_file(path: Path) -> rsa.RSAPrivateKey:
    try:
        return identity.read_private_key(path.read_bytes())
    except OSError as error:
        raise SystemExit(f"Error: cannot read the node's key {path}: {error.strerror}") from None
    except RoostError as error:
        raise SystemExit(f"Error: {path}: {error}") from None


def seal_key(key: rsa.RSAPrivateKey, secret: bytes) -> bytes:
    nonce = os.urandom(12)
    return _FORMAT + nonce + AESGCM(secret).encrypt(nonce, identity.private_pem(key), _FORMAT)


def unseal_key(sealed: bytes, secret: bytes) -> rsa.RSAPrivateKey:
    try:
        return identity.read_private_key(AESGCM(secret).decrypt(sealed[1:13], sealed[13:], sealed[:1]))
    except InvalidTag:
        raise RoostError("the node's key was stored under another ROOST_KEY; start the service with that one") from None


async def _kept_key(kept: Stream, secret: bytes) -> rsa.RSAPrivateKey:
    subject = f"{kept.prefix}.node-key"
    if stored := await kept.last(subject):
        return await asyncio.to_thread(unseal_key, stored.data, secret)
    key = await asyncio.to_thread(rsa.generate_private_key, 65537, identity.DEFAULT_BITS)
    try:
        await kept.append(subject, seal_key(key, secret), {"Nats-Expected-Last-Subject-Sequence": "0"})
    except SequenceConflictError:
        return await _kept_key(kept, secret)
    return key


class Authority:
    def __init__(self, name: str, key: rsa.RSAPrivateKey, joined: Membership | None = None) -> None:
        """An edge node has `joined`."""
        self.name = name
        self.key = key
        self.root = identity.read_public_key(joined.root_public_key.encode()) if joined else key.public_key()
        self.certificate = joined.ticket.certificate if joined else self.certify(identity.node_id(name), self.root)
        self._session = self._new_session()

    @classmethod
    async def open(cls, name: str, kept: Stream, settings: NodeSettings, joined: Membership | None) -> Self:
        if settings.node_key_file:
            return cls(name, await asyncio.to_thread(read_key_file, settings.node_key_file), joined)
        return cls(name, await _kept_key(kept, settings.derive_key("relay node key")))

    def certify(self, member: str, key: rsa.RSAPublicKey) -> Signed:
        certificate = MemberCertificate(member=member, public_key=identity.public_pem(key), issued_at=now_ms())
        return identity.sign(self.key, "member", certificate)

    def session(self) -> tuple[SessionSigner, SessionKey]:
        if not 0 <= now_ms() - self._session[0].made_at < identity.ROTATE_AFTER_MS:
            self._session = self._new_session()
        return self._session

    def _new_session(self) -> tuple[SessionSigner, SessionKey]:
        signer = SessionSigner(identity.node_id(self.name), self.key, Ed25519PrivateKey.generate(), now_ms())
        return signer, identity.check_credential(
            Credential(member=self.certificate, session=signer.certificate), self.root
        )
