"""From a batch of commits to rows, inside the caller's transaction."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Self

from roost_domain.events import Aggregate, S
from roost_domain.traces.captions import is_audited, is_failure, summary
from roost_platform import tombstones
from roost_platform.commits import Commit, kind_of, place_of
from roost_platform.postgres import Connection
from roost_platform.relay.copies import copied_from, trusted_commit
from roost_platform.streams import Message
from roost_projector.expiry import ended_at, remove_rows
from roost_projector.tables import VIEWS
from roost_projector.views.view import View

logger = logging.getLogger(__name__)

# An escaped backslash is matched too, so that the text after it is not taken for an escape.
_NUL = re.compile(rb"(\\\\)|\\u0000")


@dataclass(frozen=True, slots=True)
class Entry:
    subject: str
    sequence: int
    commit: Commit
    node: str = ""
    """The edge node that wrote it."""

    @property
    def is_foreign(self) -> bool:
        """It must not be able to hold up the rest."""
        return bool(self.node)

    @property
    def is_tombstone(self) -> bool:
        return kind_of(self.subject) == tombstones.KIND

    @property
    def id(self) -> str:
        return self.commit.id if self.commit.events else ""

    @classmethod
    def of(cls, message: Message) -> Self:
        """Postgres stores no NUL, so each becomes U+FFFD."""
        if rb"\u0000" in message.data:
            message = replace(message, data=_NUL.sub(lambda found: found[1] or rb"\ufffd", message.data))
        commit = trusted_commit(message)
        if commit is None:
            logger.warning("node %s wrote a commit that is passed over, at %d", copied_from(message), message.sequence)
        commit = commit or Commit(events=[], previous=0, base=0)
        return cls(message.subject, message.sequence, commit, copied_from(message) or "")


async def write_rows(connection: Connection, entries: Sequence[Entry]) -> None:
    # In the log's order, since a subject can be used again after its tombstone.
    for are_tombstones, some in groupby(entries, lambda entry: entry.is_tombstone):
        if not are_tombstones:
            await _add_rows(connection, list(some))
            continue
        for entry in some:
            await remove_rows(connection, tombstones.Tombstone.of(entry.sequence, entry.commit))


async def _add_rows(connection: Connection, entries: Sequence[Entry]) -> None:
    if endings := [(e.sequence, e.subject, time, e.node) for e in entries if (time := ended_at(e.subject, e.commit))]:
        await connection.executemany("INSERT INTO roost.endings VALUES ($1, $2, $3, $4)", endings)
    for view in VIEWS:
        if its_own := [entry for entry in entries if kind_of(entry.subject) == view.aggregate.kind]:
            await _write_view(connection, view, its_own)
    atespaces = await _atespaces(connection, {entry.subject for entry in entries})
    await connection.copy_records_to_table(
        "events",
        schema_name="roost",
        records=[
            (
                *(entry.sequence, ordinal, entry.subject),
                *(event.id, event.type, event.version, event.time, event.principal),
                *(event.session_id, event.span_id, event.causality_id, json.dumps(event.data)),
                *(atespaces[entry.subject], summary(event), is_failure(event), is_audited(event)),
            )
            for entry in entries
            for ordinal, event in enumerate(entry.commit.events)
        ],
    )


async def _atespaces(connection: Connection, subjects: set[str]) -> dict[str, str]:
    found = {subject: place_of(subject).atespace for subject in subjects}
    if contracts := [subject for subject in subjects if kind_of(subject) == "contract"]:
        rows = await connection.fetch(
            "SELECT subject, atespace FROM roost.contracts WHERE subject = ANY($1)", contracts
        )
        found |= {row["subject"]: row["atespace"] for row in rows}
    return found


async def _write_view(connection: Connection, view: View[S], entries: Sequence[Entry]) -> None:
    # What comes before a saved state needs no folding, and no row to go on from.
    starts = {e.subject: e.sequence for e in entries if not e.is_foreign and e.commit.stands_alone(view.aggregate)}
    before: dict[str, S] = {}
    if going_on := list({entry.subject for entry in entries} - starts.keys()):
        query = f"SELECT subject, state FROM roost.{view.table} WHERE subject = ANY($1)"
        for subject, text in await connection.fetch(query, going_on):
            before[subject] = view.aggregate.state.model_validate_json(text)
    states: dict[str, S | None] = {entry.subject: before.get(entry.subject) for entry in entries}
    for entry in entries:
        if entry.sequence < starts.get(entry.subject, 0):
            continue
        try:
            state = _evolve(view.aggregate, states[entry.subject], entry)
            if entry.is_foreign and state is not None:
                _check_row(view, view.values(entry.subject, state))
            states[entry.subject] = state
        except Exception:
            if not entry.is_foreign:
                raise
            logger.warning("the commit at %d makes no sense for %s, and is passed over", entry.sequence, entry.subject)
    if ended := [subject for subject, state in states.items() if state is None]:
        await connection.execute(f"DELETE FROM roost.{view.table} WHERE subject = ANY($1)", ended)
    changed = {subject: state for subject, state in states.items() if state and state is not before.get(subject)}
    if rows := [view.values(subject, state) for subject, state in changed.items()]:
        await connection.executemany(view.upsert, rows)


def _check_row(view: View[S], values: list[object]) -> None:
    """Its numbers and its keys must fit Postgres's columns and indexes."""
    columns = zip(view.columns.values(), values[2:], strict=True)
    keys = [each for kind, each in columns if isinstance(each, str) and not kind.startswith("jsonb")]
    if any(isinstance(each, int) and abs(each) >= 2**63 for each in values) or any(len(each) > 512 for each in keys):
        raise ValueError("a value is too large")


def _evolve(aggregate: Aggregate[S], state: S | None, entry: Entry) -> S | None:
    if state is None and not entry.commit.stands_alone(aggregate):
        # One aggregate whose beginning is gone must not hold up all the others.
        logger.warning("%s has no row to go on from; `roost rebuild` restores one that was removed", entry.subject)
        return None
    return entry.commit.fold(aggregate, state)
