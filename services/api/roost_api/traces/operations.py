"""Traces for one caller."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, get_args

from roost_api.traces.gathering import MAX_CONTRACTS, Gathering, OpenMessages
from roost_api.traces.rows import END, START, Rows, Source, outlined, position
from roost_domain.errors import InvalidError, NotFoundError, UnavailableError
from roost_domain.resources import check_name
from roost_domain.traces.resource import (
    DEFAULT_EVENTS,
    EVENT_ID,
    MAX_EVENTS,
    EventDetail,
    TargetKind,
    Trace,
    TraceEvent,
    TraceTarget,
)
from roost_domain.traces.tree import arranged, chain_to
from roost_domain.workflows.limits import run_key

_LOOK_SECONDS = 0.4
_TOKEN_HASH = "TokenCreated", "sha256"


def _no_event(id: str, hint: str = "") -> NotFoundError:
    return NotFoundError(f"there is no event {id} that this token may see; check the id{hint}")


async def _stored(rows: Rows, id: str, *, with_data: bool = False) -> Any | None:
    if not re.fullmatch(EVENT_ID, id):
        raise InvalidError(f"{id!r} is not an event's id; give its span_id, which has 16 hex digits, or its id")
    return await rows.event(id, with_data=with_data)


class Traces:
    def __init__(self, source: Source, open_messages: OpenMessages) -> None:
        self._source = source
        self._open_messages = open_messages

    async def find(self, atespace: str, id: str, kind: TargetKind | None) -> list[TraceTarget]:
        """What the id could mean. A name that has been used again means its latest use, even if that was deleted."""
        targets = []
        async with self._source.rows() as rows:
            for each in [kind] if kind else get_args(TargetKind):
                if row := await _first_of(rows, each, atespace, id):
                    name = row["session_id"] if each == "session" else id
                    targets.append(
                        TraceTarget(kind=each, atespace=row["atespace"], name=name, session_id=row["session_id"])
                    )
        return targets

    async def get(self, session: str, limit: int, before: str | None) -> Trace:
        gathering, own, _ = await self._begin(session, limit, before)
        warnings = list(gathering.warnings)
        if gathering.is_cut:
            warnings.append(
                f"only {limit:,} events of the session are shown; older ones come before {own[-1]['span_id']}"
            )
        return Trace(
            session_id=session, events=arranged(gathering.take()), truncated=gathering.is_cut, warnings=warnings
        )

    async def _begin(self, session: str, limit: int, before: str | None) -> tuple[Gathering, list[Any], int]:
        """Also gives the session's own rows, newest first, and how far the log had got."""
        gathering = Gathering(self._source, self._open_messages, session, limit)
        async with self._source.rows() as rows:
            reached, end = await rows.reached(), await _stored(rows, before) if before else None
            if before and end is None:
                raise _no_event(before)
            own = await rows.newest(session, position(end) if end else END, limit + 1)
        if not own:
            when = f" before {before}" if before else ""
            raise NotFoundError(f"session {session} has no events{when} that this token may see; check the id")
        gathering.is_cut, own = len(own) > limit, own[:limit]
        await gathering.complete(gathering.add(map(outlined, own[::-1])))
        return gathering, own, reached

    async def watch(self, session: str) -> AsyncGenerator[TraceEvent]:
        """Without end. It waits out the absence of Postgres, NATS or a node."""
        gathering, own, reached = await self._begin(session, DEFAULT_EVENTS, None)
        last, gathering.is_cut = position(own[0]), False
        while True:
            for event in arranged(gathering.take()):
                yield event.model_copy(update={"parent": None})
            await asyncio.sleep(_LOOK_SECONDS)
            gathering.room, gathering.warnings = DEFAULT_EVENTS, {}
            gathering.reread_messages()
            with suppress(UnavailableError):
                async with self._source.rows() as rows:
                    now, own = await rows.reached(), await rows.following(session, last, DEFAULT_EVENTS)
                    fresh = await gathering.add_later_effects(rows, reached) if now > reached else []
                reached, last = now, position(own[-1]) if own else last
                await gathering.complete([*fresh, *gathering.add(map(outlined, own))])

    async def event(self, id: str) -> EventDetail:
        async with self._source.rows() as rows:
            row = await _stored(rows, id, with_data=True)
        if row is None:
            raise _no_event(id)
        data = {key: value for key, value in json.loads(row["data"]).items() if (row["type"], key) != _TOKEN_HASH}
        return EventDetail(**dict(outlined(row)), data=data)

    async def causes(self, id: str, session: str | None) -> Trace:
        async with self._source.rows() as rows:
            row = await _stored(rows, id)
            contracts = await rows.contracts(session, MAX_CONTRACTS) if session and row is None else []
        last = outlined(row) if row else await self._message(id, contracts)
        gathering = Gathering(self._source, self._open_messages, last.session_id, MAX_EVENTS)
        gathering.add([last], as_causes=True)
        await gathering.add_causes()
        chain = chain_to(last, gathering.take())
        events = [each.model_copy(update={"parent": at - 1 if at else None}) for at, each in enumerate(chain)]
        return Trace(
            session_id=chain[0].session_id,
            events=events,
            truncated=not gathering.room,
            warnings=list(gathering.warnings),
        )

    async def _message(self, id: str, contracts: list[Any]) -> TraceEvent:
        room = MAX_EVENTS
        for contract in contracts:
            reader = self._open_messages(contract["id"], contract["atespace"])
            found = await reader.read(room)
            if message := next((each for each in found if id in (each.span_id, each.id)), None):
                return message
            if reader.problem:
                raise UnavailableError(reader.problem)
            room -= len(found)
        raise _no_event(id, "" if contracts else ", and for a contract's message also name the contract")


async def _first_of(rows: Rows, kind: TargetKind, atespace: str, id: str) -> Any | None:
    if kind == "session":
        session = id.replace("-", "").lower()
        return next(iter(await rows.following(session, START, 1)), None) if session.isalnum() else None
    try:
        key = run_key(atespace, id) if kind == "workflow" else (atespace, check_name(id))
    except ValueError:
        return None
    return await rows.latest_of(".".join(("roost.log", kind, *(key[1:] if kind == "contract" else key), "")))
