"""A task as a Relay agent. The worker passes its calls to the node, and vouches for it with a pass."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, nullcontext
from typing import TYPE_CHECKING

from aiohttp import web

from roost_domain.errors import ForbiddenError, NotFoundError, UnavailableError
from roost_domain.tasks.spec import RelayAccess
from roost_platform import tls
from roost_platform.relay.passes import KEY_PURPOSE, TaskPass
from roost_platform.tasks.tunnel import METADATA_PORT
from roost_worker.guests.stay import Attendant, Handler, Stay
from roost_worker.metadata.server import PREFIX
from roost_worker.settings import WorkerSettings

if TYPE_CHECKING:
    from roost_platform.relay.forwarding import Forwarder

PLACEHOLDER = "roost-placeholder-token"
MAX_PACKETS_A_SECOND = 2000
_BODIES_AT_ONCE = 4


class Relaying:
    def __init__(self, settings: WorkerSettings, exits: AsyncExitStack) -> None:
        self.key = settings.derive_key(KEY_PURPOSE)
        self._settings = settings
        self._exits = exits
        self._forwarder: Forwarder | None = None

    def attend(self, stay: Stay) -> "Envoy":
        return Envoy(stay, self)

    async def forwarder(self) -> "Forwarder":
        if self._forwarder is None:
            # Only now, so that a worker with no agents does not load Relay.
            from roost_platform.relay.forwarding import forwarding_to

            forwarding = forwarding_to(self._settings.relay_node, tls.for_calling(self._settings))
            self._forwarder = await self._exits.enter_async_context(forwarding)
        return self._forwarder


class Envoy(Attendant):
    def __init__(self, stay: Stay, shared: Relaying) -> None:
        self._stay = stay
        self._shared = shared
        self._bodies = asyncio.Semaphore(_BODIES_AT_ONCE)
        self._turn = 0.0

    def routes(self) -> Mapping[str, Handler]:
        return {"relay": self._serve}

    def env(self) -> Mapping[str, str]:
        """In every task, since `spec.relay` can be added while its command runs."""
        return {"RELAY_NODE": f"http://127.0.0.1:{METADATA_PORT}{PREFIX}/relay", "RELAY_TOKEN": PLACEHOLDER}

    async def _serve(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        stay, task = self._stay, asyncio.current_task()
        assert task is not None
        await stay.gate.wait()  # Or it could begin between the cut and the checkpoint.
        state, access = stay.state, stay.state.spec.relay
        if access is None:
            raise ForbiddenError(
                "this task may not use Relay; list its functions or intents in spec.relay", code="relay_required"
            )
        if not path.startswith("/v1/"):
            raise NotFoundError("Relay's routes begin with /v1/, as in $RELAY_NODE/v1/node")
        token = TaskPass(atespace=state.atespace, name=state.name, id=state.id, **dict(access)).token(self._shared.key)

        async def forward() -> web.StreamResponse:
            forwarder = await self._shared.forwarder()
            return await forwarder.forward(request, path, token, lambda: self._let_pass(access))

        route = path.partition("?")[0]
        if route == "/v1/link" and not request.body_exists:
            with stay.gate.lingering(task.cancel), stay.rest.linked(lambda: not stay.gate.is_open):
                return await forward()
        if route.endswith("/watch") and not request.body_exists:  # Nothing would wake it for the next line.
            with stay.gate.lingering(task.cancel), stay.rest.working():
                return await forward()
        with stay.calling_out(task.cancel):
            async with self._bodies if request.body_exists else nullcontext():
                return await forward()

    async def _let_pass(self, access: RelayAccess) -> None:
        stay, now = self._stay, time.monotonic()
        self._turn = max(self._turn, now - 0.1) + 1 / MAX_PACKETS_A_SECOND
        if self._turn > now:
            await asyncio.sleep(self._turn - now)
        stay.lease.check()
        stay.rest.called()
        if stay.state.spec.relay != access:
            raise UnavailableError("spec.relay has changed; try again")
