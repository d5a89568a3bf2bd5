"""Connecting, and what works alike for every kind of resource."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Literal, Self

from roost import _wire
from roost._endpoint import find_endpoint
from roost.client._http import Http, M, decode, make_contact
from roost_domain.errors import InvalidError, NotFoundError, RoostError, TimedOutError, UnavailableError, error_for
from roost_domain.events import Event
from roost_domain.manifests import Resource, parse_manifest, place
from roost_domain.resources import DEFAULT_ATESPACE, Document
from roost_domain.tasks.facts import Missing

DEFAULT_TIMEOUT = 600.0


class Applied(Document):
    result: Literal["created", "configured", "unchanged"]
    resource: Resource
    warnings: list[str] = []


@asynccontextmanager
async def deadline(seconds: float | None, explain: Callable[[], str]) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds) as timeout:
            yield
    except TimeoutError:
        if not timeout.expired():
            raise
        raise TimedOutError(f"timed out after {seconds:g}s: {explain()}") from None


def _without_false_alarms(checked: Applied, batch: list[Resource]) -> Applied:
    """The server checks each resource alone, so it takes the others of the batch for missing."""
    near = (each for each in batch if each.metadata.atespace == checked.resource.metadata.atespace)
    false = {Missing(kind=each.kind, name=each.metadata.name).message for each in near} if checked.warnings else set()
    return checked.model_copy(update={"warnings": [each for each in checked.warnings if each not in false]})


class BaseClient:
    def __init__(self, http: Http, atespace: str) -> None:
        self._http = http
        self.atespace = atespace
        """Where a call acts unless it names another atespace."""

    @classmethod
    async def connect(
        cls,
        server: str | None = None,
        token: str | None = None,
        atespace: str = DEFAULT_ATESPACE,
        *,
        router: str | None = None,
        retry_seconds: float = 30,
    ) -> Self:
        """What is left out comes from AX_SERVER, AX_TOKEN and AX_ROUTER, else from the local stack's `client.json`.

        Raises UnavailableError if nothing listens. After that, calls ride out an outage of up to `retry_seconds`.
        """
        _wire.segment(atespace)
        endpoint = find_endpoint(server, token, router)
        await make_contact(endpoint.server)
        return cls(Http(endpoint, retry_seconds), atespace)

    async def close(self) -> None:
        await self._http.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def list_atespaces(self) -> list[str]:
        return [item["name"] for item in await self._http.items("/v1/atespaces")]

    async def apply(
        self,
        manifest: str | bytes | Resource | Iterable[Resource],
        *,
        atespace: str | None = None,
        dry_run: bool = False,
        on_applied: Callable[[Applied], object] | None = None,
    ) -> list[Applied]:
        """Create or update resources, given as a manifest's text or as models.

        Nothing is written unless the server would take every one. Tasks are written last, so that they start with
        what they name, but results come in the order given. `on_applied` hears of each, and so tells what was
        written if a later write fails all the same.
        """
        resources = self._resources(manifest, atespace)
        # One write is its own check.
        checked = await self._check(resources) if dry_run or len(resources) > 1 else []
        tell = on_applied or (lambda _: None)
        results: list[Applied] = []
        early: dict[int, Applied] = {}
        try:
            for index, resource in sorted(enumerate(resources), key=lambda each: each[1].kind == "Task"):
                early[index] = checked[index] if dry_run else await self._put(resource, dry_run=False)
                while len(results) in early:
                    results.append(early.pop(len(results)))
                    tell(results[-1])
        finally:
            for index in sorted(early):
                tell(early[index])
        return results

    def _resources(self, manifest: str | bytes | Resource | Iterable[Resource], atespace: str | None) -> list[Resource]:
        if isinstance(manifest, str | bytes):
            return parse_manifest(manifest, atespace=atespace, default_atespace=self.atespace)
        models = [manifest] if isinstance(manifest, Resource) else manifest
        resources = [place(model, atespace, self.atespace) for model in models]
        for (kind, _, name), count in Counter(
            (each.kind, each.metadata.atespace, each.metadata.name) for each in resources
        ).items():
            if count > 1:
                raise InvalidError(f"{kind} {name!r} is given {count} times; rename or remove all but one")
        return resources

    async def _check(self, resources: list[Resource]) -> list[Applied]:
        results, refusals = [], []
        for resource in resources:
            try:
                results.append(await self._put(resource, dry_run=True))
            except RoostError as error:
                if error.status >= 500 or error.status in (401, 429):
                    raise  # not about this resource
                refusals.append((f"{resource.kind} {resource.metadata.name!r}: {error.message}", error))
        if refusals:
            first = refusals[0][1]
            raise error_for(first.status, first.code, "\n".join(message for message, _ in refusals))
        return [_without_false_alarms(each, resources) for each in results]

    async def _put(self, resource: Resource, *, dry_run: bool) -> Applied:
        path = self._path(f"{resource.kind.lower()}s", resource.metadata.name, resource.metadata.atespace)
        body = {key: value for key, value in resource.to_json().items() if key != "status"}
        return decode(Applied, await self._http.call("PUT", path, {"dryRun": dry_run or None}, json=body))

    async def _get(self, model: type[M], plural: str, name: str, atespace: str | None) -> M:
        return decode(model, await self._http.call("GET", self._path(plural, name, atespace)))

    async def _list(
        self, model: type[M], plural: str, atespace: str | None, everywhere: bool, query: _wire.Query
    ) -> list[M]:
        path = _wire.resource_path(plural, None if everywhere else self._scope(atespace))
        return [decode(model, item) for item in await self._http.items(path, query)]

    async def _events(self, plural: str, name: str, limit: int | None, atespace: str | None) -> list[Event]:
        path = self._path(plural, name, atespace) + "/events"
        return [decode(Event, item) for item in await self._http.items(path, limit=limit)]

    async def _delete(self, path: str, *, wait: bool, timeout: float | None) -> None:
        maybe_done = False

        async def attempt() -> bytes | None:
            nonlocal maybe_done
            try:
                async with self._http.stream("DELETE", path, silence=_wire.ANSWER_SECONDS) as response:
                    return await response.read()
            except UnavailableError as error:
                maybe_done |= error.code not in _wire.NOT_DONE
                raise
            except NotFoundError:
                if not maybe_done:
                    raise
                return None  # the try whose answer was lost deleted it

        async with deadline(timeout, lambda: f"{path.rpartition('/')[2]!r} is still being deleted"):
            body = await self._http.retrying(attempt, idempotent=True)
            if wait and body:
                await self._until_gone(path, _wire.decode_answer(self._http.endpoint.server, body)["status"]["id"])

    async def _until_gone(self, path: str, incarnation: str) -> None:
        pause = 0.02
        try:
            while (await self._http.call("GET", path))["status"]["id"] == incarnation:
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, 0.5)
        except NotFoundError:
            pass

    def _scope(self, atespace: str | None) -> str:
        return self.atespace if atespace is None else atespace

    def _path(self, plural: str, name: str, atespace: str | None) -> str:
        return _wire.resource_path(plural, self._scope(atespace), name)
