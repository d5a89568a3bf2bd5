"""Edge nodes: one in the log, what it is given when it joins, and the digest that it follows. These are stored."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import Field

from roost_domain.errors import ConflictError, NotFoundError
from roost_domain.events import Aggregate, Event, Fact, Record
from roost_domain.relay.identity import HUB, Millis, Signed
from roost_domain.relay.values import Form
from roost_domain.resources import check_name
from roost_domain.tokens import ALL_ATESPACES, Scope

MAX_NODES = 1024
BUCKETS = 64
JOIN_PREFIX = "roost-node."
"""Of the bearer token with which a node joins: then its JoinProof, signed for the purpose `join`, in base64url."""


def check_node_name(name: str) -> str:
    if name == HUB or not re.fullmatch(r".{1,32}", check_name(name)):
        raise ValueError(f"a node's name has at most 32 characters, and is not {HUB!r}; choose another")
    return name


class EdgeNode(Record):
    name: str
    fingerprint: str
    certificate: Signed
    atespaces: list[str]
    is_revoked: bool = False


class NodeAdmitted(Fact):
    node: EdgeNode


class NodeRevoked(Fact):
    reason: str


@dataclass(frozen=True)
class AdmitNode:
    node: EdgeNode

    def __call__(self, state: EdgeNode | None, now: datetime) -> list[Fact]:
        if state is None or state.fingerprint != self.node.fingerprint:
            return [NodeAdmitted(node=self.node)]
        if state.is_revoked:
            raise ConflictError(f"node {state.name} is revoked; admit it with a new key", code="revoked")
        return [] if state.atespaces == self.node.atespaces else [NodeAdmitted(node=self.node)]


@dataclass(frozen=True)
class RevokeNode:
    reason: str

    def __call__(self, state: EdgeNode | None, now: datetime) -> list[Fact]:
        if state is None:
            raise NotFoundError("there is no such node; `relay-cli node list` lists them", code="no_such_node")
        return [] if state.is_revoked else [NodeRevoked(reason=self.reason)]


def _evolve(state: EdgeNode | None, fact: Fact, event: Event) -> EdgeNode | None:
    return fact.node if isinstance(fact, NodeAdmitted) else state and state.model_copy(update={"is_revoked": True})


NODE = Aggregate("node", EdgeNode, 1, (NodeAdmitted, NodeRevoked), _evolve)
"""Keyed by name."""


class NodeAdmission(Form):
    public_key: str = Field(max_length=4096, description="The node's RSA key, as PEM.")
    atespaces: list[Scope] = Field([ALL_ATESPACES], min_length=1, max_length=256, description="Those that it serves.")


class EdgeView(Record):
    name: str
    status: Literal["online", "offline", "revoked"]
    fingerprint: str
    atespaces: list[str]


class JoinProof(Record):
    fingerprint: str
    time: Millis


class Ticket(Record):
    """Signed by the root, for the purpose `ticket`."""

    name: str
    certificate: Signed
    leaf_port: int
    password: str
    """For NATS. It is encrypted to the node's key, with RSA-OAEP and SHA-256, and in base64."""


class JoinAnswer(Record):
    root_public_key: str
    ticket: Signed


class Membership(Record):
    """An edge node's `membership.json`, with which it starts while it is cut off."""

    format: Literal[1] = 1
    root_public_key: str
    ticket: Ticket


class DigestHead(Record):
    """Signed by the root, for the purpose `digest-head`.

    A node's digest is cut into buckets, and the head has each one's hash. So a node fetches only what has changed.
    """

    format: Literal[1] = 1
    node: str
    issued_at: Millis
    expires_at: Millis
    sync_interval_ms: int
    buckets: list[str] = Field(min_length=BUCKETS, max_length=BUCKETS)


def bucket_of(key: str) -> int:
    return hashlib.sha256(key.encode()).digest()[0] % BUCKETS


def bucket_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def domain_of(node: str) -> str:
    """Its JetStream domain."""
    return f"edge-{node}"
