"""One task's model calls.

A call takes a turn, waits until the budget allows it, and is then in flight. Until then a client that hangs up takes
its call away, and a checkpoint loses nothing, since the runner repeats the call. In flight, it runs to its end, keeping
its turn, unless a checkpoint cannot wait for it.

A guest's call goes from `serve`, or from `direct` if the wall caught it, through `_admit_and_send` and `_send` to
`Exchange.run`. The agent that carries out a goal enters at `call`.
"""

import asyncio
import time
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web

from roost_domain.config.model import ModelSpec
from roost_domain.errors import (
    ForbiddenError,
    NotFoundError,
    RoostError,
    TimedOutError,
)
from roost_domain.spending import providers
from roost_platform.background import cancel
from roost_platform.secrets.reading import Secrets
from roost_platform.tasks.tunnel import METADATA_PORT
from roost_worker.bodies import read_request
from roost_worker.guests.activity import wait_for_lull
from roost_worker.guests.stay import Attendant, Handler, Stay
from roost_worker.metadata.server import PREFIX, call_began
from roost_worker.models.caller import Answer, Caller
from roost_worker.models.exchange import Exchange
from roost_worker.models.purse import Bookkeeper, Purse
from roost_worker.models.settings import ModelSettings

MAX_CALLS = 16
MAX_BODY_BYTES = 32 * 2**20
_LARGE_BODY_BYTES, _MAX_LARGE_CALLS = 4 * 2**20, 2
_CHARGE_SECONDS = 2
"""How long the end of an answer waits for its charge, so that a task's usage shows by the time it exits."""
_ORPHAN_SECONDS = 120
"""How long calls are read on after their sandbox has died, so that a guest gains nothing by ending it."""
_HANG_UP_SECONDS, _MAX_HANG_UP_SECONDS = 0.5, 4
"""A client whose timeout passed while its task slept gives up just after the wake. Its call must not be paid for."""


class ModelCalls(Attendant):
    def __init__(self, settings: ModelSettings, secrets: Secrets, books: Bookkeeper, stay: Stay) -> None:
        self._stay = stay
        self._secrets = secrets
        self._purse = Purse(stay, books, settings.budget_approval_seconds)
        self._call_seconds = settings.model_call_seconds
        self._turns = asyncio.Semaphore(MAX_CALLS)
        self._large_turns = asyncio.Semaphore(_MAX_LARGE_CALLS)
        self._flights: set[asyncio.Task[Any]] = set()
        self._began = time.time()

    def routes(self) -> Mapping[str, Handler]:
        return {"model": self.serve}

    def env(self) -> Mapping[str, str]:
        model = self._stay.bindings.model
        return providers.variables(model, f"http://127.0.0.1:{METADATA_PORT}{PREFIX}/model") if model else {}

    async def settle(self) -> None:
        if self._flights and self._stay.sandbox.ended.done():
            await asyncio.wait(self._flights, timeout=_ORPHAN_SECONDS)
        await cancel(*self._flights)
        await self._purse.settle()

    def intercepts(self, host: str, port: int) -> bool:
        """Whether this is the address of the task's Model, so that the gateway must hand its requests to `direct`."""
        # A goal's Model is open to the worker alone, so `direct` refuses the guest's calls to it.
        model = self._stay.bindings.model or self._stay.bindings.goal_model
        return model is not None and providers.address(model) == (host.lower().rstrip("."), port)

    async def direct(self, request: web.BaseRequest) -> web.StreamResponse:
        """A request that the guest sent to the provider's own address."""
        model = self._model()
        base = urlsplit(model.base_url).path
        if not request.raw_path.startswith(f"{base}/"):
            return _refusal(model, ForbiddenError(f"only paths under {model.base_url} belong to the task's Model"))
        return await self.serve(request, request.raw_path.removeprefix(base))

    async def serve(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        model, caller = self._model(), Caller(request)
        # A task of its own, since this one is cancelled when the guest hangs up.
        sending = asyncio.create_task(self._admit_and_send(request, path, caller))
        try:
            await asyncio.wait([sending])
        finally:
            if sending not in self._flights:
                sending.cancel()
        if not sending.cancelled() and (error := sending.result()):
            if not caller.response.prepared:
                return _refusal(model, error)
            caller.cut()
        return caller.response

    async def _admit_and_send(self, request: web.BaseRequest, path: str, caller: Caller) -> RoostError | None:
        is_small = request.content_length is not None and request.content_length <= _LARGE_BODY_BYTES
        is_small = not request.body_exists or (is_small and "Content-Encoding" not in request.headers)
        try:
            to = providers.target(self._model().provider, request.method, path)
            async with nullcontext() if is_small else self._large_turns, self._turns:
                body = await read_request(request, MAX_BODY_BYTES, "send less")
                if to.is_counted:
                    await self._purse.admit()
                if call_began(request) < self._began:
                    await wait_for_lull(self._stay.sandbox, _HANG_UP_SECONDS, _MAX_HANG_UP_SECONDS)
                model = self._model()  # It may have been edited during the wait.
                to = providers.target(model.provider, request.method, path)
                await self._send(Exchange(model, to, request.headers, body, await self._key(model)), caller)
        except RoostError as error:
            return error
        return None

    async def call(self, model: ModelSpec, path: str, body: bytes) -> Answer:
        """A POST of the worker's own, counted and held like any other. A checkpoint cancels the task that makes it."""
        to = providers.target(model.provider, "POST", path)
        async with self._turns:
            await self._purse.admit()
            answer = await self._send(Exchange(model, to, {}, body, await self._key(model)), None)
        assert answer is not None
        return answer

    async def _send(self, exchange: Exchange, caller: Caller | None) -> Answer | None:
        await self._stay.gate.wait()  # Nothing is sent between `settle` and the checkpoint.
        self._stay.lease.check()
        flight = asyncio.current_task()
        assert flight is not None
        self._flights.add(flight)
        try:
            with self._stay.calling_out(flight.cancel):
                async with asyncio.timeout(self._call_seconds):
                    answer = await exchange.run(self._stay.outbound, self._purse, caller)
                    await self._purse.settle(_CHARGE_SECONDS)
                    if caller:
                        await caller.end(answer)
                    return answer
        except asyncio.CancelledError:
            if caller:
                caller.cut()
            raise
        except TimeoutError:
            raise TimedOutError(f"the model call took over {self._call_seconds:g} s; ask for less") from None
        finally:
            self._flights.discard(flight)

    def _model(self) -> ModelSpec:
        if model := self._stay.bindings.model:
            return model
        raise NotFoundError("the task has no Model; name one in spec.model, and see that it exists")

    async def _key(self, model: ModelSpec) -> bytes | None:
        return await self._secrets.value(self._stay.state.atespace, model.secret_key) if model.secret_key else None


def _refusal(model: ModelSpec, error: RoostError) -> web.Response:
    body = providers.error_body(model.provider, error.status, error.code, error.message)
    headers = {"x-should-retry": "true" if error.status >= 500 else "false"}
    return web.json_response(body, status=error.status, headers=headers)
