"""What the routes work with. The node opens when it is first needed, so a stack without Relay pays little."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from roost_contracts.members.callers import NodeGrant, TaskGrant
from roost_contracts.node import Node
from roost_contracts.settings import NodeSettings
from roost_domain.errors import ForbiddenError, RoostError
from roost_domain.relay.identity import node_id
from roost_domain.relay.nodes import JOIN_PREFIX
from roost_domain.tokens import Grant
from roost_platform.auth import Tokens
from roost_platform.http import calls
from roost_platform.reads import Reads
from roost_platform.relay.passes import KEY_PURPOSE, PASS_PREFIX, TaskPass
from roost_platform.shell import Service


class Backend:
    def __init__(
        self,
        service: Service[NodeSettings],
        open_node: Callable[[], Coroutine[Any, Any, Node]],
        reads: Reads | None = None,
    ) -> None:
        """An edge node has no `reads`."""
        self.bus = service.bus
        self.tokens = self
        self._reads = reads
        self._tokens = Tokens(service.log, service.settings)
        self._pass_key = service.settings.derive_key(KEY_PURPOSE)
        self._background = service.background
        self._open_node = open_node
        self._opening: asyncio.Task[Node] | None = None

    @property
    def reads(self) -> Reads:
        assert self._reads is not None, "an edge node forwards the routes that need Postgres"
        return self._reads

    @property
    def opened(self) -> Node | None:
        is_open = self._opening and self._opening.done() and not self._opening.exception()
        return self._opening.result() if self._opening and is_open else None

    async def authenticate(self, token: str) -> Grant:
        if self.opened and self.opened.uplink:
            return await self.opened.uplink.digest.authenticate(token)
        if token.startswith(JOIN_PREFIX) and (edges := (await self.node()).edges):
            node = edges.authenticate(token)
            return NodeGrant.model_construct(name=node_id(node.name), roles=["read"], atespaces=[], node=node)
        if token.startswith(PASS_PREFIX):
            return TaskGrant.of(TaskPass.read(token, self._pass_key))
        return await self._tokens.authenticate(token)

    async def node(self) -> Node:
        if self._opening is None or (self._opening.done() and self._opening.exception()):
            self._opening = self._background.spawn(self._open_node())
        return await asyncio.shield(self._opening)

    async def open_now(self) -> None:
        """As the service starts, which a refusal ends."""
        try:
            await self.node()
        except RoostError as error:
            raise SystemExit(f"Error: {error}") from None

    async def close(self) -> None:
        if self.opened:
            await self.opened.close()


Call = calls.Call[Backend]


async def enter(call: Call, *, tasks_too: bool = False) -> Node:
    """Every route starts here, so none is open to a sandbox unless it says so."""
    if isinstance(call.grant, NodeGrant):
        raise ForbiddenError("a node's key is good only for its ticket; use a token")
    if isinstance(call.grant, TaskGrant) and not tasks_too:
        raise ForbiddenError("a task cannot use this route; call it from outside, with a token")
    return await call.backend.node()
