"""Paged queries of the read models. Each first waits for the projector, so a read after a write shows it."""

import asyncio
import base64
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Generic, TypeVar

import asyncpg
from pydantic import BaseModel, Field, TypeAdapter

from roost_domain.errors import InvalidError, UnavailableError
from roost_domain.events import Event
from roost_domain.resources import Document
from roost_domain.tokens import ALL_ATESPACES
from roost_platform.postgres import AWAITED, NOT_BUILT, PROJECTED, Connection, transaction
from roost_platform.streams import Stream

T = TypeVar("T", bound=BaseModel)

CATCH_UP_SECONDS = 5
PAGE_BYTES = 4 * 2**20
_RECHECK_SECONDS = 1
_ROWS_AT_ONCE = 101


class Paging(Document):
    limit: int = Field(100, ge=1, le=1000, description="A page of large items may hold fewer.")
    page_token: str = Field("", max_length=512, description="The previous page's `nextPageToken`.")


class Page(Document, Generic[T]):
    items: list[T]
    next_page_token: str | None = Field(None, description="Absent on the last page.")


@dataclass(frozen=True)
class Listing(Generic[T]):
    """How to list one kind of item."""

    item: type[T]
    select: str
    """SQL for the item as JSON."""
    table: str
    order: dict[str, Any]
    """The columns that tell rows apart, each with the type that a page token's value for it must have."""
    descending: bool = False
    grouped: bool = False


class Filter:
    """Conditions on rows. Values reach Postgres only as parameters."""

    def __init__(self) -> None:
        self.conditions: list[str] = []
        self.parameters: list[object] = []

    def require(self, condition: str, *values: object) -> "Filter":
        """Each `{}` in `condition` stands for one of `values`."""
        first = len(self.parameters) + 1
        self.conditions.append(condition.format(*(f"${first + offset}" for offset in range(len(values)))))
        self.parameters += values
        return self


EVENTS = Listing(
    Event,
    """json_build_object(
        'id', id, 'type', type, 'version', version, 'principal', principal, 'data', data,
        'time', to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'),
        'session_id', session_id, 'span_id', span_id, 'causality_id', causality_id
    )""",
    "events",
    {"sequence": Annotated[int, Field(ge=0, lt=2**63)], "ordinal": Annotated[int, Field(ge=0, lt=2**31)]},
    descending=True,
)


def within(atespaces: Sequence[str]) -> Filter:
    if ALL_ATESPACES in atespaces:
        return Filter()
    if len(atespaces) == 1:  # Unlike ANY, this lets the index give the order.
        return Filter().require("atespace = {}", atespaces[0])
    return Filter().require("atespace = ANY({})", atespaces)


class Reads:
    def __init__(self, log: Stream, pool: asyncpg.Pool) -> None:
        self._log = log
        self._pool = pool

    async def page(self, listing: Listing[T], rows: Filter, paging: Paging) -> Page[T]:
        sql = _query(listing, rows, paging)
        async with self.current() as connection:
            return await _collect(connection, sql, rows, listing.item.model_validate_json, paging)

    def as_they_are(self) -> AbstractAsyncContextManager[Connection]:
        """For going on with a read that `current` began."""
        return transaction(self._pool)

    @asynccontextmanager
    async def current(self) -> AsyncIterator[Connection]:
        """A transaction that shows every commit that was acknowledged before the call."""
        wanted = await self._log.last_sequence()
        clock = asyncio.get_running_loop().time
        deadline = clock() + CATCH_UP_SECONDS
        async with self._log.bus.nudges(PROJECTED) as projected:
            while True:
                reached, has_begun = 0, False
                try:
                    async with transaction(self._pool) as connection:
                        # This also keeps a rebuild from emptying the tables until it has ended.
                        reached = await connection.fetchval("SELECT sequence FROM roost.positions WHERE name = 'log'")
                        if reached is not None and reached >= wanted:
                            has_begun = True
                            yield connection
                            return
                except UnavailableError as error:
                    if has_begun or error.code != NOT_BUILT or clock() >= deadline:
                        raise
                if clock() >= deadline:
                    raise UnavailableError(
                        f"the projector is at {reached or 0} of the log's {wanted} commits; "
                        "try again shortly, or see the projector's log",
                        code="projector_behind",
                    )
                await self._log.bus.announce(AWAITED, b"")
                await projected.wait(min(_RECHECK_SECONDS, deadline - clock()))


def _query(listing: Listing[T], rows: Filter, paging: Paging) -> str:
    """Adds the page's start to `rows`."""
    columns = ", ".join(listing.order)
    if paging.page_token:
        places = ", ".join("{}" for _ in listing.order)
        start = page_start(paging.page_token, tuple(listing.order.values()))
        rows.require(f"({columns}) {'<' if listing.descending else '>'} ({places})", *start)
    where = " AND ".join(f"({each})" for each in rows.conditions) or "true"
    group = f"GROUP BY {columns}" if listing.grouped else ""
    order = ", ".join(f"{column} {'DESC' if listing.descending else 'ASC'}" for column in listing.order)
    return (
        f"SELECT {listing.select}, {columns} FROM roost.{listing.table} "
        f"WHERE {where} {group} ORDER BY {order} LIMIT {paging.limit + 1}"
    )


async def _collect(
    connection: Connection, sql: str, rows: Filter, parse: Callable[[str], T], paging: Paging
) -> Page[T]:
    items: list[T] = []
    last: list[object] = []
    size = 0
    async for text, *key in connection.cursor(sql, *rows.parameters, prefetch=_ROWS_AT_ONCE):
        if len(items) == paging.limit or size >= PAGE_BYTES:
            return Page(items=items, next_page_token=page_token(last))
        items.append(parse(text))
        size, last = size + len(text), key
    return Page(items=items)


def page_by_name(items: Mapping[str, T], paging: Paging) -> Page[T]:
    """The same paging, for what is in memory."""
    after = str(page_start(paging.page_token, (str,))[0]) if paging.page_token else ""
    rest = sorted(name for name in items if name > after)
    names = rest[: paging.limit]
    token = page_token([names[-1]]) if names != rest else None
    return Page(items=[items[name] for name in names], next_page_token=token)


def page_token(last: list[object]) -> str:
    return base64.urlsafe_b64encode(json.dumps(last).encode()).decode().rstrip("=")


@cache
def _key_parser(types: tuple[Any, ...]) -> TypeAdapter[tuple[object, ...]]:
    return TypeAdapter(tuple[types])  # type: ignore[valid-type]


def page_start(token: str, types: tuple[Any, ...]) -> tuple[Any, ...]:
    try:
        return _key_parser(types).validate_json(base64.urlsafe_b64decode(token + "=="), strict=True)
    except ValueError:
        raise InvalidError("pageToken does not belong to this list; pass its nextPageToken unchanged") from None
