"""The edge nodes that are admitted: how each joins, and how its records reach the shared log."""

import asyncio
import hmac
import logging
from base64 import urlsafe_b64decode
from collections.abc import Callable
from typing import Self

from roost_contracts.members.authority import Authority
from roost_contracts.peers import Peers
from roost_contracts.settings import HubSettings
from roost_contracts.storage import Storage, now_ms, uninterrupted
from roost_domain.errors import ConflictError, ForbiddenError, InvalidError, UnauthenticatedError
from roost_domain.events import Command
from roost_domain.relay import identity, nodes
from roost_domain.relay.identity import CLOCK_SKEW_MS, MemberCertificate, Signed
from roost_domain.relay.nodes import (
    JOIN_PREFIX,
    MAX_NODES,
    NODE,
    EdgeNode,
    JoinAnswer,
    JoinProof,
    NodeAdmission,
    Ticket,
)
from roost_platform.background import Background, persistently
from roost_platform.relay.copies import COPY_PREFIX, KINDS
from roost_platform.repository import Cause, Repository
from roost_platform.streams import Stream, stream_of

logger = logging.getLogger(__name__)
COPY_BYTES = 2**30
"""Of one node's records on their way into the log. The oldest make room."""
STALL_SECONDS = 5


class Edges:
    def __init__(
        self, storage: Storage, authority: Authority, settings: HubSettings, peers: Peers, log: Repository[EdgeNode]
    ) -> None:
        self.nodes: dict[str, EdgeNode] = {}
        self.on_change: list[Callable[[EdgeNode], object]] = []
        self._storage = storage
        self._authority = authority
        self._settings = settings
        self._peers = peers
        self._log = log
        self._sourcing = asyncio.Lock()

    @classmethod
    async def open(cls, storage: Storage, authority: Authority, settings: HubSettings, peers: Peers) -> Self:
        log, known = await storage.load_all(NODE)
        edges = cls(storage, authority, settings, peers, log)
        for node in known:
            await edges._note(node)
        return edges

    async def admit(self, name: str, admission: NodeAdmission, cause: Cause) -> EdgeNode:
        try:
            nodes.check_node_name(name)
        except ValueError as error:
            raise InvalidError(str(error)) from None
        public = identity.read_public_key(admission.public_key.encode())
        fingerprint = identity.fingerprint(public)
        if any(each.fingerprint == fingerprint and each.name != name for each in self.nodes.values()):
            raise ConflictError("another node has this key; `relay-cli keygen` makes a new one", code="key_in_use")
        if name not in self.nodes and len(self.nodes) >= MAX_NODES:
            raise ConflictError(f"{MAX_NODES} nodes have names; use one again", code="too_many_nodes")
        certificate = self._authority.certify(identity.node_id(name), public)
        node = EdgeNode(name=name, fingerprint=fingerprint, certificate=certificate, atespaces=admission.atespaces)
        return await self.change(name, nodes.AdmitNode(node), cause)

    async def change(self, name: str, command: Command[EdgeNode], cause: Cause) -> EdgeNode:
        async def store() -> EdgeNode:
            node = (await self._log.execute((name,), command, cause)).head.state
            assert node is not None
            await self._note(node)
            return node

        return await uninterrupted(store())

    async def _note(self, node: EdgeNode) -> None:
        self.nodes[node.name] = node
        if node.is_revoked:
            self._peers.scopes.pop(node.name, None)
        else:
            self._peers.scopes[node.name] = node.atespaces
        for hear in self.on_change:
            hear(node)
        copy, sources = self.copy_of(node.name), self._sources(node)
        # Its one subject is never used: without one, JetStream would give it its name.
        await copy.ensure(subjects=[f"roost.copied.{node.name}"], republish=None, max_bytes=COPY_BYTES, sources=sources)
        async with self._sourcing:
            await persistently(lambda: copy.set_sources(sources))
            await persistently(lambda: self._storage.shared.copy_from(copy, KINDS))

    def _sources(self, node: EdgeNode) -> list[dict[str, object]]:
        external = {"api": f"$JS.{nodes.domain_of(node.name)}.API", "deliver": f"roost.copy.{node.name}"}
        stream = stream_of(self._storage.shared.bus, "relay", node.name)
        return [] if node.is_revoked else [{"name": stream.name, "external": external}]

    def keep_copying(self, background: Background) -> None:
        self._peers.on_change.append(lambda name, is_back: is_back and background.spawn(self._resume_copying(name)))
        background.every(STALL_SECONDS, self._resume_stalled)

    async def _resume_copying(self, name: str) -> None:
        """Left alone, JetStream backs off for up to minutes after a failure. It goes on from the last that it has."""
        async with self._sourcing:
            if name in self.nodes:
                copy = self.copy_of(name)
                await persistently(lambda: copy.set_sources([]))
                await persistently(lambda: copy.set_sources(self._sources(self.nodes[name])))

    async def _resume_stalled(self) -> None:
        """One attempt can be lost, as when the link has only just come back."""
        for name in list(self.nodes):
            if self._peers.is_reachable(name) and not await self.copy_of(name).has_heard_sources(STALL_SECONDS):
                logger.warning("the copying of node %s's records has stalled; starting it again", name)
                await self._resume_copying(name)

    def copy_of(self, name: str) -> Stream:
        """It has the node's own subjects."""
        return Stream(self._storage.shared.bus, f"relay-{name}", COPY_PREFIX + name)

    def authenticate(self, token: str) -> EdgeNode:
        try:
            signed = Signed.model_validate_json(urlsafe_b64decode(token.removeprefix(JOIN_PREFIX)))
        except ValueError:
            raise UnauthenticatedError("this is not a node's proof of its key") from None
        node = next(
            (each for each in self.nodes.values() if each.fingerprint == signed.document.get("fingerprint")), None
        )
        if node is None:
            raise UnauthenticatedError(
                "no node has been admitted with this key; `relay-cli node admit` does that", code="not_admitted"
            )
        certificate = MemberCertificate.model_validate(node.certificate.document)
        try:
            proof = identity.opened(
                signed, identity.read_public_key(certificate.public_key.encode()), "join", JoinProof
            )
        except InvalidError as error:
            raise UnauthenticatedError(error.message) from None
        if abs(proof.time - now_ms()) > CLOCK_SKEW_MS:
            raise UnauthenticatedError("the node's clock is over 5 minutes from the bootstrap node's; set it")
        if node.is_revoked:
            raise ForbiddenError(f"node {node.name} is revoked; an admin can admit it with a new key", code="revoked")
        return node

    def ticket(self, node: EdgeNode) -> JoinAnswer:
        if self._settings.leaf_port is None:
            raise ConflictError("this Roost uses an outside NATS, and takes no edge nodes", code="no_leaf_port")
        key = identity.read_public_key(MemberCertificate.model_validate(node.certificate.document).public_key.encode())
        password = identity.to_base64(key.encrypt(self.password(node).encode(), identity.OAEP))
        ticket = Ticket(
            name=node.name, certificate=node.certificate, leaf_port=self._settings.leaf_port, password=password
        )
        root = self._authority
        return JoinAnswer(
            root_public_key=identity.public_pem(root.root), ticket=identity.sign(root.key, "ticket", ticket)
        )

    def password(self, node: EdgeNode) -> str:
        return hmac.digest(
            self._settings.derive_key("relay leaves"), f"{node.name} {node.fingerprint}".encode(), "sha256"
        ).hex()
