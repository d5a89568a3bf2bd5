"""Keys, and parties that make their envelopes by hand."""

import json
import os

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from roost.relay._client import now_ms
from roost_domain.relay import envelope, link_pb2
from roost_domain.relay.capabilities import Capability
from roost_domain.relay.identity import SessionSigner


def _keys():
    """Primes are slow to find, so each is paired with every other. Such keys are no secret."""
    primes = []
    while True:
        found = rsa.generate_private_key(65537, 2048).private_numbers()
        for p in (found.p, found.q):
            for q in primes:
                d = pow(65537, -1, (p - 1) * (q - 1))
                public = rsa.RSAPublicNumbers(65537, p * q)
                numbers = rsa.RSAPrivateNumbers(p, q, d, d % (p - 1), d % (q - 1), pow(q, -1, p), public)
                yield numbers.private_key(unsafe_skip_rsa_key_validation=True)
            primes.append(p)


_KEYS = _keys()


def new_key():
    """A node lets no two members share one."""
    return next(_KEYS)


class Hand:
    def __init__(self, member, function, key=None, **capability):
        self.member = member
        self.key = key or new_key()
        self.capability = Capability(function=function, **capability)
        self.signer = SessionSigner(member, self.key, Ed25519PrivateKey.generate(), now_ms())
        self.sequence = 0

    def body(self, view, kind, payload, **fields):
        if "sequence" not in fields:
            fields["sequence"] = self.sequence = self.sequence + 1
        usual = {
            "kind": kind,
            "session_id": bytes.fromhex(view.session_id),
            "contract_id": view.contract_id,
            "span_id": os.urandom(8),
            "capability_hash": bytes.fromhex(self.capability.hash),
            "negotiation_ttl": view.negotiation_ttl,
            "token": link_pb2.TtlToken(expires_at=now_ms() + 500_000, nonce=os.urandom(12)),
            "payload": payload if isinstance(payload, bytes) else json.dumps(payload).encode(),
        }
        return link_pb2.Body(**usual | fields)

    def sealed(self, view, kind, payload, **fields):
        return envelope.seal(self.body(view, kind, payload, **fields), self.signer)

    def says(self, view, type, **said):
        basis = {"basis": view.basis} if type in ("accept", "reject", "counter_proposal") else {}
        return self.sealed(view, link_pb2.INPUT, {"type": type} | basis | said)

    def data(self, view, to, payload, **fields):
        hash = next(each.capability_hash for each in view.parties if each.role == to)
        usual = {"receiver": to, "receiver_capability_hash": bytes.fromhex(hash)}
        return self.sealed(view, link_pb2.DATA, payload, **usual | fields)
