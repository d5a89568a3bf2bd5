"""Workspaces, Gateways, Models, Secrets and Quotas. The caller has been authorised. No Secret's value is shown."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Generic, Literal, Self, TypeVar

from roost_api.resources import events_of, selected
from roost_domain.config.aggregate import (
    CONFIG,
    ApplyConfig,
    ConfigApplied,
    ConfigKind,
    ConfigState,
    DeleteConfig,
    config_key,
    existing_config,
)
from roost_domain.config.gateway import Gateway
from roost_domain.config.kinds import CONFIG_KINDS, Config, render_config
from roost_domain.config.quota import Quota, QuotaStatus, QuotaUsage
from roost_domain.config.secret import Rotation, Secret
from roost_domain.events import Event
from roost_domain.resources import Document, Name
from roost_domain.selectors import Selector
from roost_domain.tasks.placement import share_of
from roost_platform.reads import Listing, Page, Paging, Reads
from roost_platform.repository import Cause, Repository
from roost_platform.secrets.keeping import Keeper
from roost_platform.secrets.shelf import Shelf
from roost_platform.shell import Service
from roost_platform.streams import Stream
from roost_platform.tasks.reach import Reach

C = TypeVar("C", bound=Config)
Result = Literal["created", "configured", "unchanged"]

_TIDY_SECONDS = 3600


class AppliedConfig(Document, Generic[C]):
    result: Result
    resource: C
    warnings: list[str]


class Configs:
    def __init__(self, log: Stream, reads: Reads, keeper: Keeper, reach: Reach) -> None:
        self._repository = Repository(log, CONFIG)
        self._reads = reads
        self._keeper = keeper
        self._reach = reach

    @classmethod
    async def start(cls, service: Service[Any], reads: Reads, reach: Reach) -> Self:
        keeper = Keeper(service.log, await Shelf.open(service))
        service.background.every(_TIDY_SECONDS, keeper.tidy)  # For what a crash left behind.
        return cls(service.log, reads, keeper, reach)

    async def get(self, atespace: str, kind: ConfigKind, name: str) -> Config:
        state = (await self._repository.load(config_key(atespace, kind, name))).state
        return await self._with_usage(render_config(existing_config(atespace, kind, name, state)))

    async def page(
        self, atespaces: Sequence[str], kind: ConfigKind, selector: Selector, paging: Paging
    ) -> Page[Config]:
        listing: Listing[Config] = Listing(CONFIG_KINDS[kind], "resource", "configs", {"atespace": Name, "name": Name})
        page = await self._reads.page(listing, selected(atespaces, selector).require("kind = {}", kind), paging)
        return page.model_copy(update={"items": [await self._with_usage(each) for each in page.items]})

    async def events(self, atespace: str, kind: ConfigKind, name: str, paging: Paging) -> Page[Event]:
        head = await self._repository.load(config_key(atespace, kind, name))
        existing_config(atespace, kind, name, head.state)
        return await events_of(self._reads, head, paging)

    async def apply(self, config: Config, principal: str, *, dry_run: bool = False) -> AppliedConfig[Config]:
        result, state = await (self._rehearse(config) if dry_run else self._write(config, Cause.user(principal)))
        warnings = config.spec.warnings if isinstance(config, Gateway) else []
        if isinstance(config, Secret) and config.values is None and result == "created":
            warnings = ["it holds no values; give them in data or stringData"]
        if isinstance(config, Quota):
            await self._reach.ceilings.refresh()
        return AppliedConfig(result=result, resource=render_config(state), warnings=warnings)

    async def delete(self, atespace: str, kind: ConfigKind, name: str, principal: str) -> None:
        command = DeleteConfig(atespace, kind, name)
        await self._repository.execute(config_key(atespace, kind, name), command, Cause.user(principal))
        if kind == "Secret":
            await self._keeper.tidy(atespace, name)
        elif kind == "Quota":
            await self._reach.ceilings.refresh()

    async def rotate_secrets(self) -> Rotation:
        return await self._keeper.rotate()

    async def _with_usage(self, config: Config) -> Config:
        if not isinstance(config, Quota):
            return config
        atespace = config.metadata.atespace
        tasks, size = await self._reach.census.count(atespace)
        used = QuotaUsage(tasks=tasks, slots=share_of(atespace, self._reach.fleet.workers).used, snapshot_bytes=size)
        return config.model_copy(update={"status": QuotaStatus(id=config.status.id, used=used)})

    async def _write(self, config: Config, cause: Cause) -> tuple[Result, ConfigState]:
        if isinstance(config, Secret):
            outcome = await self._keeper.apply(config, cause)
        else:
            command = ApplyConfig(_wanted(config, config.spec.to_json()))
            outcome = await self._repository.execute(_key(config), command, cause)
        state = outcome.head.state
        assert state
        if not outcome.facts:
            return "unchanged", state
        return "created" if outcome.head.events[0].id == state.id else "configured", state

    async def _rehearse(self, config: Config) -> tuple[Result, ConfigState]:
        state, now = (await self._repository.load(_key(config))).state, datetime.now(UTC)
        if isinstance(config, Secret):
            wanted = _wanted(config, (await self._keeper.outline(config, state)).model_dump())
        else:
            wanted = _wanted(config, config.spec.to_json())
        if state is None:
            return "created", ConfigState(id="", created_at=now, **dict(wanted))
        return "configured" if ApplyConfig(wanted)(state, now) else "unchanged", state.model_copy(update=dict(wanted))


def _key(config: Config) -> tuple[str, str, str]:
    return config_key(config.metadata.atespace, config.kind, config.metadata.name)


def _wanted(config: Config, spec: dict[str, Any]) -> ConfigApplied:
    metadata = config.metadata
    return ConfigApplied(
        atespace=metadata.atespace, kind=config.kind, name=metadata.name, labels=metadata.labels, spec=spec
    )
