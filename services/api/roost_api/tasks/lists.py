"""Lists of tasks, of their atespaces and of their events, from the read models."""

from collections.abc import Sequence

from pydantic import Field

from roost_api.resources import ListQuery, events_of, selected
from roost_api.tasks.operations import found
from roost_domain.events import Event
from roost_domain.resources import Document, Name
from roost_domain.tasks.resource import Phase, Task, Tier
from roost_domain.tasks.state import TaskState
from roost_platform.reads import Listing, Page, Paging, Reads, within
from roost_platform.repository import Key, Repository


class Atespace(Document):
    name: str
    tasks: int


class TasksQuery(ListQuery):
    search: str = Field("", max_length=253, description="Only those with this in their name, in any case.")
    phase: Phase | None = None
    tier: Tier | None = None
    sleeping: bool = Field(False, description="Only those whose tier is `asleep` or `elsewhere`.")


TASKS = Listing(Task, "resource", "tasks", {"atespace": Name, "name": Name})
_ATESPACES = Listing(
    Atespace,
    "json_build_object('name', atespace, 'tasks', count(id))",
    "tasks FULL JOIN (SELECT DISTINCT atespace FROM roost.configs) AS configured USING (atespace)",
    {"atespace": Name},
    grouped=True,
)


class TaskLists:
    """`atespaces` are those that the caller may see, or `*`."""

    def __init__(self, reads: Reads, repository: Repository[TaskState]) -> None:
        self._reads = reads
        self._repository = repository

    async def tasks(self, atespaces: Sequence[str], query: TasksQuery) -> Page[Task]:
        rows = selected(atespaces, query.selector)
        if query.search:  # Postgres takes no NUL. A space is in no name either.
            rows.require("strpos(name, {}) > 0", query.search.lower().replace("\0", " "))
        if query.phase:
            rows.require("phase = {}", query.phase)
        if query.tier:
            rows.require("tier = {}", query.tier)
        if query.sleeping:
            rows.require("tier IN ('asleep', 'elsewhere')")
        return await self._reads.page(TASKS, rows, query)

    async def atespaces(self, atespaces: Sequence[str], paging: Paging) -> Page[Atespace]:
        return await self._reads.page(_ATESPACES, within(atespaces), paging)

    async def events(self, key: Key, paging: Paging, only_type: str | None = None) -> Page[Event]:
        head = await self._repository.load(key)
        found(key, head.state)
        return await events_of(self._reads, head, paging, only_type)
