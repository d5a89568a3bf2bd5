"""What the worker asks of git servers and MCP registries, under the task's own rules for egress."""

import asyncio
import itertools
from typing import Any
from urllib.parse import quote, urlencode, urljoin

from aiohttp import ClientError
from pydantic import BaseModel, Field, ValidationError

from roost_domain.config.workspace import GitRepo, McpRegistry
from roost_domain.errors import NotFoundError, TooLargeError, UnreachableError
from roost_domain.setup import mcp
from roost_domain.setup.git import Pin, parse_advertisement
from roost_domain.setup.steps import Listing
from roost_worker.bodies import read_at_most
from roost_worker.egress.outbound import Outbound

_REDIRECTS = 5
_MAX_REFS_BYTES = 16 * 2**20
_MAX_PAGE_BYTES = 4 * 2**20
_MAX_PAGES = 64
_MAX_MATCHES = 64
_REGISTRY_SECONDS = 30


async def _get(outbound: Outbound, url: str, headers: dict[str, str], limit: int) -> bytes:
    """Each redirect is a request of its own, so the rules are checked again, and no credential follows it."""
    try:
        for _ in range(_REDIRECTS):
            async with outbound.request("GET", url, headers) as response:
                if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                    url = urljoin(url, response.headers["Location"])
                    continue
                if response.status != 200:
                    raise (NotFoundError if response.status == 404 else UnreachableError)(f"HTTP {response.status}")
                if (body := await read_at_most(response.content, limit)) is None:
                    raise TooLargeError(f"the answer is over {limit // 2**20} MiB")
                return body
    except (ClientError, OSError, ValueError) as error:
        raise UnreachableError(str(error) or type(error).__name__) from None
    raise UnreachableError("too many redirects")


async def current_pin(outbound: Outbound, repo: GitRepo) -> Pin:
    """Raises RoostError if that cannot be told from outside the sandbox."""
    if not repo.repo.lower().startswith(("http://", "https://")):
        raise UnreachableError("only HTTP remotes can be asked")
    url = f"{repo.repo.rstrip('/')}/info/refs?service=git-upload-pack"
    # Some hosts speak git only to a client that calls itself so.
    body = await _get(outbound, url, {"User-Agent": "git/2 (roost)"}, _MAX_REFS_BYTES)
    try:
        return (await asyncio.to_thread(parse_advertisement, body)).pin(repo.branch)
    except ValueError as error:
        raise UnreachableError(str(error)) from None


class _Item(BaseModel, defer_build=True):
    server: mcp.PublishedServer
    meta: dict[str, Any] | None = Field(None, alias="_meta")

    @property
    def is_deleted(self) -> bool:
        official = (self.meta or {}).get("io.modelcontextprotocol.registry/official")
        return isinstance(official, dict) and official.get("status") == "deleted"


class _Page(BaseModel, defer_build=True):
    servers: list[_Item] | None
    metadata: dict[str, Any] | None = None


async def look_up(outbound: Outbound, registry: McpRegistry) -> Listing:
    """The named servers and the query's matches. Raises RoostError if the registry does not answer."""
    if registry.provider != "mcp":
        return Listing(warnings=[f"the MCP provider {registry.provider!r} is not known; use `provider: mcp`"])
    base = (registry.project or mcp.OFFICIAL_REGISTRY).rstrip("/")
    if not base.lower().startswith(("http://", "https://")):
        return Listing(warnings=[f"{base!r} is not a URL; give an MCP registry's base URL as `project`"])
    client = _Registry(outbound, base)
    try:
        async with asyncio.timeout(_REGISTRY_SECONDS):
            found = [item for name in registry.servers for item in await client.named(name)]
            if registry.query or not registry.servers:
                found += await client.matching(registry.query or "")
    except TimeoutError:
        raise UnreachableError(f"no answer in {_REGISTRY_SECONDS} s") from None
    except ValidationError:
        raise UnreachableError("the answer is not in the format of the registry API v0.1") from None
    entries = {each.key: each.entry() for each in found}
    unusable = [
        f"the MCP server {name} has no remote, and no npm, PyPI or NuGet package on stdio"
        for name, entry in entries.items()
        if not entry
    ]
    return Listing(servers={name: each for name, each in entries.items() if each}, warnings=client.warnings + unusable)


class _Registry:
    def __init__(self, outbound: Outbound, base: str) -> None:
        self.warnings: list[str] = []
        self._outbound = outbound
        self._base = base

    async def named(self, name: str) -> list[mcp.PublishedServer]:
        try:
            item = _Item.model_validate_json(await self._get(f"/{quote(name, safe='')}/versions/latest"))
        except NotFoundError:
            item = None
        if item and not item.is_deleted:
            return [item.server]
        self._warn(f"has no server {name!r}; give its full name, as in com.example/search")
        return []

    async def matching(self, query: str) -> list[mcp.PublishedServer]:
        found: list[mcp.PublishedServer] = []
        parameters = {"version": "latest", "limit": "100"} | ({"search": query} if query else {})
        for number in itertools.count(1):
            page = _Page.model_validate_json(await self._get(f"?{urlencode(parameters)}"))
            found += [item.server for item in page.servers or [] if not item.is_deleted]
            if len(found) > _MAX_MATCHES or number > _MAX_PAGES:
                self._warn(f"has over {_MAX_MATCHES} matches for {query!r}, so none was taken; narrow `query`")
                return []
            if not (cursor := (page.metadata or {}).get("nextCursor")):
                break
            parameters["cursor"] = str(cursor)
        if not found:
            self._warn(f"has no match for {query!r}")
        return found

    async def _get(self, rest: str) -> bytes:
        url = f"{self._base.removesuffix('/v0.1')}/v0.1/servers{rest}"
        return await _get(self._outbound, url, {"Accept": "application/json"}, _MAX_PAGE_BYTES)

    def _warn(self, what: str) -> None:
        self.warnings.append(f"the MCP registry {self._base} {what}")
