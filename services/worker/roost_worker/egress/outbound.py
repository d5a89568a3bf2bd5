"""Connections that the worker makes on a task's behalf, under that task's rules."""

import asyncio
import logging
import re
import socket
import time
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
from aiohttp import ClientResponse
from aiohttp.client_proto import ResponseHandler
from multidict import CIMultiDict
from yarl import URL

from roost_domain.config.checks import TASK_DOMAIN
from roost_domain.config.gateway import HeaderRule
from roost_domain.egress.policy import Policy, canonical
from roost_domain.errors import ForbiddenError, InvalidError, UnreachableError
from roost_domain.token_bucket import TokenBucket
from roost_platform.addresses import host_and_port
from roost_worker.actors.tenure import Tenure
from roost_worker.egress.denials import Denials
from roost_worker.egress.dialer import Dialer, unreachable
from roost_worker.egress.lookups import Lookups
from roost_worker.egress.service import Egress
from roost_worker.egress.spans import outbound_span

logger = logging.getLogger(__name__)
MAX_HEADER_BYTES = 65536
_HEADER_VALUE = re.compile(r"[\t -~]*")
_OWN_HEADERS = ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")
Body = bytes | AsyncIterable[bytes] | None


class Outbound:
    def __init__(self, egress: Egress, tenure: Tenure) -> None:
        self.policy = Policy.of(tenure.state.spec, tenure.bindings)
        self.denials = Denials(tenure)
        self.trust = egress.trust
        self._egress = egress
        self._dialer = Dialer(egress.settings, Lookups(egress.lookup_threads))
        self._tenure = tenure
        self._session: aiohttp.ClientSession | None = None
        self._responses: dict[ClientResponse, tuple[str, int]] = {}
        self._complaints = TokenBucket(1 / 60, 5)
        tenure.on_rebind.append(self._rebind)

    def _rebind(self) -> None:
        self.policy = Policy.of(self._tenure.state.spec, self._tenure.bindings)
        for response, place in self._responses.items():
            if not self.policy.allows(*place):
                response.content.set_exception(self.deny(*place, self.policy.why_not))
                response.close()

    def deny(self, host: str, port: int, reason: str) -> ForbiddenError:
        self.denials.add(host, port, reason)
        return ForbiddenError(f"{host_and_port(host, port)} is denied: {reason}", code="egress_denied")

    def check(self, host: str, port: int) -> None:
        if not self.policy.allows(host, port):
            raise self.deny(host, port, self.policy.why_not)
        self._egress.lease.check()

    async def connect(self, host: str, port: int) -> socket.socket:
        self.check(host, port)
        try:
            if host.endswith(TASK_DOMAIN):
                return await self._egress.peers.dial(self._tenure.state, self._tenure.task_cause, host, port)
            return await self._dialer.dial(host, port, is_listed=self.policy.lists(host, port))
        except ForbiddenError as error:
            raise self.deny(host, port, error.message) from None
        except UnreachableError as error:
            if not self._complaints.wait(now := time.monotonic()):  # The guest may see no more than a reset.
                self._complaints.take(now)
                logger.warning("%s", error)
            raise

    @asynccontextmanager
    async def request(
        self, method: str, url: str | URL, headers: Mapping[str, str], body: Body = None, *, verbatim: bool = False
    ) -> AsyncIterator[ClientResponse]:
        """One HTTP request, checked as if the guest had made it, with the Gateway's `replaceHeaders` applied.

        It follows no redirect, sets no time limit on the response, and decompresses it. Raises ForbiddenError if
        the rules refuse it, and UnreachableError if the host does not answer.
        With `verbatim`, it neither decompresses nor adds the headers that an HTTP client would.
        """
        target = _http_url(url)
        host, port = canonical(target.raw_host or ""), target.port or 0
        self.check(host, port)
        sent = CIMultiDict(headers)
        sent.popall("Host", None)  # Or a server with many names could pass the credential to another.
        if target.scheme == "https":
            for rule in self.policy.headers(host, port):
                target = target.with_user(None)
                sent[rule.header] = await self._credential(rule)
        with outbound_span(self._tenure, method, host, port, sent) as answered:
            try:
                response = await self._client().request(
                    method,
                    target,
                    headers=sent,
                    data=body,
                    allow_redirects=False,
                    auto_decompress=not verbatim,
                    skip_auto_headers=_OWN_HEADERS if verbatim else None,
                )
            except aiohttp.ClientResponseError:  # Its text has the URL, and it carries the request's headers.
                raise unreachable(host, port, "its answer is not HTTP") from None
            except (aiohttp.ClientError, OSError) as error:
                raise unreachable(host, port, error) from None
            answered(response.status)
            self._responses[response] = host, port
            try:
                async with response:
                    self.check(host, port)
                    yield response
            finally:
                del self._responses[response]

    async def _credential(self, rule: HeaderRule) -> str:
        ref = rule.secret_key
        value = (await self._egress.secrets.value(self._tenure.state.atespace, ref)).decode("latin-1").strip()
        if not _HEADER_VALUE.fullmatch(value):
            raise InvalidError(f"key {ref.key} of the Secret {ref.name} cannot be a header; make it one line of ASCII")
        return rule.prefix + value

    def _client(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=_Connector(self),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
                max_field_size=MAX_HEADER_BYTES,
            )
        return self._session

    async def close(self) -> None:
        await self.denials.close()
        if self._session:
            await self._session.close()


def _http_url(url: str | URL) -> URL:
    try:
        parsed = URL(url)
        if parsed.scheme in ("http", "https") and parsed.raw_host:
            return parsed
    except ValueError:
        pass
    raise InvalidError("that is not a URL; write http:// or https:// and a host")


class _Connector(aiohttp.BaseConnector):
    def __init__(self, outbound: Outbound) -> None:
        super().__init__(limit=0, keepalive_timeout=4)  # Most servers keep a quiet connection for 5 s or more.
        self._outbound = outbound

    async def _create_connection(self, req: aiohttp.ClientRequest, traces: Any, timeout: Any) -> ResponseHandler:
        host = canonical(req.url.raw_host or "")
        sock = await self._outbound.connect(host, req.url.port or 0)
        tls: dict[str, Any] = {"ssl": self._outbound.trust.upstream, "server_hostname": host} if req.is_ssl() else {}
        protocol: ResponseHandler
        _, protocol = await asyncio.get_running_loop().create_connection(self._factory, sock=sock, **tls)
        if host.endswith(TASK_DOMAIN):
            protocol.force_close()  # Kept for later, it would keep that task awake.
        return protocol
