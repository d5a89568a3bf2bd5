"""One task's model calls.

A call takes a turn, waits until the budget allows it, and is then in flight. Until then a client that hangs up takes
its call away, and a checkpoint loses nothing, since the runner repeats the call. In flight, it runs to its end, keeping
its turn, unless a checkpoint cannot wait for it.
"""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError

from roost_domain.config.model import ModelSpec
from roost_domain.errors import (
    ForbiddenError,
    InvalidError,
    NotFoundError,
    RoostError,
    TimedOutError,
    TooLargeError,
    UnavailableError,
    UnreachableError,
)
from roost_domain.spending import providers
from roost_platform.background import cancel
from roost_platform.secrets import Secrets
from roost_platform.tasks.tunnel import METADATA_PORT
from roost_worker.activity import wait_for_lull
from roost_worker.metadata.server import PREFIX
from roost_worker.models.exchange import Answer, Exchange, Listener
from roost_worker.models.purse import Purse
from roost_worker.stay import Attendant, Handler, Stay

MAX_CALLS = 16
MAX_BODY_BYTES = 32 * 2**20
_LARGE_BODY_BYTES, _MAX_LARGE_CALLS = 4 * 2**20, 2
_BODY_SECONDS = 60
_ATTEMPTS, _MAX_RETRY_SECONDS = 6, 60
_CHARGE_SECONDS = 2
"""How long the end of an answer waits for its charge, so that a task's usage shows by the time it exits."""
_ORPHAN_SECONDS = 120
"""How long calls are read on after their sandbox has died, so that a guest gains nothing by ending it."""
_HANG_UP_SECONDS, _MAX_HANG_UP_SECONDS = 0.5, 4
"""A client whose timeout passed while its task slept gives up just after the wake. Its call must not be paid for."""


class ModelCalls(Attendant):
    def __init__(self, stay: Stay, secrets: Secrets, purse: Purse, call_seconds: float) -> None:
        self._stay = stay
        self._secrets = secrets
        self._purse = purse
        self._call_seconds = call_seconds
        self._turns = asyncio.Semaphore(MAX_CALLS)
        self._large_turns = asyncio.Semaphore(_MAX_LARGE_CALLS)
        self._flights: set[asyncio.Task[Any]] = set()
        self._began = time.time()

    def routes(self) -> Mapping[str, Handler]:
        return {"model": self._serve}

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
        return await self._serve(request, request.raw_path.removeprefix(base))

    async def call(self, model: ModelSpec, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """A call of the worker's own, for the task: `path` follows `model.base_url`. It is counted like any other,
        waits while the budget is spent, and tries again after a 429 or 5xx. Raises RoostError with the cause."""
        to, attempt = providers.target(model.provider, "POST", f"/{path.lstrip('/')}"), 0
        while True:
            attempt += 1
            try:
                answer = await asyncio.create_task(self._own_call(model, to, json.dumps(body).encode()))
            except asyncio.CancelledError:
                if (caller := asyncio.current_task()) and caller.cancelling():
                    raise
                continue  # Cut by a checkpoint that the task ran on after.
            except UnreachableError:
                if attempt >= _ATTEMPTS:
                    raise
                answer = Answer(502, {}, b"")
            if attempt >= _ATTEMPTS or not (answer.status == 429 or answer.status >= 500):
                return _parsed(model, answer)
            await asyncio.sleep(_retry_seconds(answer, attempt))

    def _model(self) -> ModelSpec:
        if model := self._stay.bindings.model:
            return model
        raise NotFoundError("the task has no Model; name one in spec.model, and see that it exists")

    async def _own_call(self, model: ModelSpec, to: providers.Target, body: bytes) -> Answer:
        async with self._turns:
            await self._purse.admit()
            exchange = Exchange(model, to, {}, body, await self._key(model))
            async with self._in_flight(lambda: None):
                answer = await exchange.run(self._stay.outbound, self._purse, None)
                await self._purse.settle(_CHARGE_SECONDS)
        assert answer is not None
        return answer

    async def _serve(self, request: web.BaseRequest, path: str) -> web.StreamResponse:
        model, listener = self._model(), Listener(request)
        relay = asyncio.create_task(self._relay(request, path, listener))
        try:
            await asyncio.wait([relay])
        finally:
            if relay not in self._flights:
                relay.cancel()
        if not relay.cancelled() and (error := relay.result()):
            if not listener.response.prepared:
                return _refusal(model, error)
            listener.cut()
        return listener.response

    async def _relay(self, request: web.BaseRequest, path: str, listener: Listener) -> RoostError | None:
        is_small = request.content_length is not None and request.content_length <= _LARGE_BODY_BYTES
        is_small = not request.body_exists or (is_small and "Content-Encoding" not in request.headers)
        try:
            to = providers.target(self._model().provider, request.method, path)
            async with nullcontext() if is_small else self._large_turns, self._turns:
                body = await _read(request)
                if to.is_counted:
                    await self._purse.admit()
                if self._is_repeated(request):
                    await wait_for_lull(self._stay.sandbox, _HANG_UP_SECONDS, _MAX_HANG_UP_SECONDS)
                model = self._model()  # It may have been edited during the wait.
                to = providers.target(model.provider, request.method, path)
                exchange = Exchange(model, to, request.headers, body, await self._key(model))
                async with self._in_flight(listener.cut):
                    answer = await exchange.run(self._stay.outbound, self._purse, listener)
                    await self._purse.settle(_CHARGE_SECONDS)
                    await listener.end(answer)
        except RoostError as error:
            return error
        return None

    def _is_repeated(self, request: web.BaseRequest) -> bool:
        try:
            return float(request.headers.get("Roost-Call", "").rpartition(" ")[2]) < self._began
        except ValueError:
            return False

    async def _key(self, model: ModelSpec) -> bytes | None:
        return await self._secrets.value(self._stay.state.atespace, model.secret_key) if model.secret_key else None

    @asynccontextmanager
    async def _in_flight(self, on_cut: Callable[[], object]) -> AsyncIterator[None]:
        await self._stay.gate.wait()  # Nothing is sent between `settle` and the checkpoint.
        if not self._stay.lease.valid:
            raise UnavailableError("the worker has lost touch with Roost; try again shortly")
        flight = asyncio.current_task()
        assert flight is not None
        self._flights.add(flight)
        try:
            with self._stay.calling_out(lambda: flight.cancel()):
                async with asyncio.timeout(self._call_seconds):
                    yield
        except asyncio.CancelledError:
            on_cut()
            raise
        except TimeoutError:
            raise TimedOutError(f"the model call took over {self._call_seconds:g} s; ask for less") from None
        finally:
            self._flights.discard(flight)


async def _read(request: web.BaseRequest) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while max(len(body), request.content_length or 0) <= MAX_BODY_BYTES:
                if not (chunk := await request.content.readany()):
                    return bytes(body)
                body += chunk
    except (TimeoutError, ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise InvalidError("the request's body is cut short or wrongly framed; send it again") from None
    raise TooLargeError(f"the request is over {MAX_BODY_BYTES >> 20} MiB; send less")


def _refusal(model: ModelSpec, error: RoostError) -> web.Response:
    body = providers.error_body(model.provider, error.status, error.code, error.message)
    headers = {"x-should-retry": "true" if error.status >= 500 else "false"}
    return web.json_response(body, status=error.status, headers=headers)


def _retry_seconds(answer: Answer, attempt: int) -> float:
    asked = answer.headers.get("retry-after", "")
    return min(int(asked[:9]) if asked.isdigit() else 2.0 ** (attempt - 2), _MAX_RETRY_SECONDS)


def _parsed(model: ModelSpec, answer: Answer) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if answer.status == 200 and isinstance(parsed := json.loads(answer.body), dict):
            return parsed
    said = answer.body[:500].decode(errors="replace")
    raise UnreachableError(f"{model.base_url} answered with HTTP {answer.status}: {said}", code="model_failed")
