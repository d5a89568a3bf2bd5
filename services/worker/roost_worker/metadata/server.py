"""Probes and metadata, served on a sandbox's wall. The socket that was called is the caller's identity."""

import asyncio
import logging
import re
import socket
import time
from datetime import datetime

import yaml
from aiohttp import web

from roost_domain.errors import RoostError
from roost_domain.tasks.status import render
from roost_domain.units import MAX_DURATION_SECONDS, parse_seconds
from roost_platform.problems import problem
from roost_worker.guests.stay import Handler, Stay

PREFIX = "/metadata/v1alpha1/ax"
_ROUTE = re.compile(rf"{PREFIX}/([a-z]+)([/?].*|)")
_MAX_CONNECTIONS = 64
_SECONDS_PER_REQUEST = 0.005
_quiet = logging.Logger("metadata", logging.CRITICAL)  # Or a guest could fill the worker's log with bad requests.


class _Refuse(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


class Metadata:
    def __init__(self, stay: Stay) -> None:
        self._stay = stay
        self._routes: dict[str, Handler] = {"sleep": self._sleep}
        for attendant in stay.attendants:
            self._routes |= attendant.routes()
        self._turn = asyncio.Lock()
        self._last_cost = 0.0

    async def serve(self, sock: socket.socket) -> None:
        """Until cancelled."""
        http = web.Server(self._handle, access_log=None, logger=_quiet, keepalive_timeout=30, handler_cancellation=True)
        with sock:
            listener = await asyncio.get_running_loop().create_server(
                lambda: http() if len(http.connections) < _MAX_CONNECTIONS else _Refuse(), sock=sock
            )
            try:
                await asyncio.Future()
            finally:
                listener.close()
                for connection in http.connections:
                    connection.force_close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            response = await self._route(request)
        except web.HTTPException as refusal:
            response = web.Response(status=refusal.status, text=refusal.text)
        except RoostError as error:
            headers, body = problem(error)
            response = web.Response(status=error.status, headers=headers, body=body)
        response.force_close()  # The runner sends a connection's bytes again after a checkpoint, so one is one call.
        return response

    async def _route(self, request: web.BaseRequest) -> web.StreamResponse:
        named = _ROUTE.fullmatch(request.raw_path)
        if named and named[1] in ("task", "approvals", "children", "relay"):
            self._stay.gate.visited = True
        # One guest gets a bounded rate, and at most a tenth of the worker's time.
        async with self._turn:
            await asyncio.sleep(max(self._last_cost * 9, _SECONDS_PER_REQUEST))
            if not (named and named[1] in self._routes):
                began = time.perf_counter()
                try:
                    return self._show(request)
                finally:
                    self._last_cost = time.perf_counter() - began
        # What has effects waits until the log says that this copy runs, and needs the lease.
        await self._stay.gate.wait_for_start()
        self._stay.lease.check()
        return await self._routes[named[1]](request, named[2])

    async def _sleep(self, request: web.BaseRequest, _: str) -> web.Response:
        if request.method != "POST":
            raise web.HTTPMethodNotAllowed(request.method, ("POST",), text="use POST to sleep\n")
        when = _wake_time(request)
        with self._stay.rest.waiting(when):
            await asyncio.sleep(when - time.time())
        return web.Response(text="awake\n")

    def _show(self, request: web.BaseRequest) -> web.Response:
        if request.method not in ("GET", "HEAD"):
            raise web.HTTPMethodNotAllowed(request.method, ("GET", "HEAD"))
        state = self._stay.state
        if request.path == "/healthz":
            return web.Response(text="ok\n")
        if request.path == "/readyz":
            return web.Response(text="ok\n") if state.started_run else web.Response(status=503, text="initializing\n")
        if request.path == f"{PREFIX}/task":
            return _yaml(render(state).to_json())
        if request.path == f"{PREFIX}/workspaces":
            specs = self._stay.bindings.workspaces
            bound = [(each, specs[each.name]) for each in state.spec.workspaces if each.name in specs]
            return _yaml([each.to_json() | {"path": each.directory, "spec": spec.to_json()} for each, spec in bound])
        names = ", ".join(["task", "workspaces", *self._routes])
        raise web.HTTPNotFound(text=f"not found; try /healthz, /readyz, or {PREFIX}/ and one of: {names}\n")


def call_began(request: web.BaseRequest) -> float:
    """When the guest first sent it. The runner notes that, since it repeats a call after each wake."""
    try:
        return float(request.headers.get("Roost-Call", "").rpartition(" ")[2])
    except ValueError:
        return time.time()


def _wake_time(request: web.BaseRequest) -> float:
    query = request.query
    try:
        if list(query) == ["for"]:
            when = call_began(request) + parse_seconds(query["for"])
        elif list(query) == ["until"]:
            until = datetime.fromisoformat(query["until"].replace(" ", "+"))  # In a query, a bare + is a space.
            if until.tzinfo is None:
                raise ValueError("the time has no zone; end it with Z or an offset")
            when = until.timestamp()
        else:
            raise ValueError("give either ?for=10m or ?until=2030-01-01T09:00:00Z")
        if not 0 <= when <= time.time() + MAX_DURATION_SECONDS:
            raise ValueError("choose a time within ten years")
    except (ValueError, OverflowError) as error:
        raise web.HTTPBadRequest(text=f"{error}\n") from None
    return when


def _yaml(value: object) -> web.Response:
    text = yaml.dump(value, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
    return web.Response(text=text, content_type="application/yaml")
