"""Matches the work on the board with the workers that are connected here."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from prometheus_client import Histogram

from roost_domain.errors import UnavailableError
from roost_domain.workflows import facts, protocol
from roost_domain.workflows.agenda import Agenda, activity_lane, decision_lane
from roost_domain.workflows.attempts import Claim, is_ready
from roost_domain.workflows.state import Run
from roost_platform.background import Background
from roost_platform.repository import Head, Key, Origin
from roost_platform.workflows.runs import SERVICE, Runs
from roost_workflows.board import Board, Entry
from roost_workflows.holdings import Holdings
from roost_workflows.session import Session

_QUEUED = Histogram("roost_workflow_queue_seconds", "From when work was ready until a worker got it.", ["kind"])
_QUEUED_DECISIONS, _QUEUED_ATTEMPTS = _QUEUED.labels("decision"), _QUEUED.labels("activity")
_CLAIMS_AT_ONCE = 100
_LONGEST_REST_SECONDS = 300
_RETRY_SECONDS = 0.5


class Dispatcher:
    def __init__(self, runs: Runs, board: Board, background: Background, on_post: Callable[[Key, Entry], None]) -> None:
        self._runs = runs
        self._board = board
        self._background = background
        self._on_post = on_post
        self.lanes: dict[str, list[Session]] = {}
        self._deciding: dict[Key, Session] = {}
        self._resting: dict[Key, float] = {}
        self.holdings = Holdings(runs, background)
        self._busy: Counter[Key] = Counter()
        self._to_pump: set[str] = set()

    def hear(self, key: Key, sequence: int, agenda: Agenda) -> None:
        if self._note(key, sequence, agenda) and key not in self._busy:
            self._post(key)

    def settle(self, key: Key, head: Head[Run], *, just_stored: bool = False) -> None:
        """Inside `working`, with the run as it was last seen. Unlike a header, this knows how late it is."""
        if head.state:
            known = self._board.entries.get(key)
            if just_stored and known and known.sequence == head.sequence and not known.beats:
                return  # Its header has been heard.
            agenda = Agenda.of(head.state, datetime.now(UTC), known.beats if known else None)
            if not self._note(key, head.sequence, agenda) and known and known.sequence == head.sequence:
                known.agenda = agenda

    @contextmanager
    def working(self, key: Key) -> Iterator[None]:
        """What is heard of the run meanwhile is acted on afterwards, when its new state is at hand."""
        self._busy[key] += 1
        try:
            yield
        finally:
            self._busy[key] -= 1
            if not self._busy[key]:
                del self._busy[key]
            self._post(key)

    def _note(self, key: Key, sequence: int, agenda: Agenda) -> bool:
        entry = self._board.entries.get(key)
        if entry is None:
            self._board.entries[key] = Entry(sequence, agenda)
            return True
        if entry.sequence >= sequence:
            return False
        entry.sequence, entry.agenda = sequence, agenda
        if not agenda.stalled:
            entry.tries = 0
            self._resting.pop(key, None)
        return True

    def _post(self, key: Key) -> None:
        if (entry := self._board.entries.get(key)) is None:
            return
        self._board.post(key, entry, without_decision=key in self._deciding or key in self._resting)
        self._on_post(key, entry)
        if entry.posted.lanes:
            self.pump_soon(entry.posted.lanes)
        self.holdings.review(key, entry.sequence)
        # While others are at work on it, the entry keeps them from noting an older state.
        if entry.is_done and key not in self._busy:
            del self._board.entries[key]
            self._resting.pop(key, None)

    # Workers

    def join(self, session: Session) -> None:
        for each in session.lanes:
            self.lanes.setdefault(each, []).append(session)
        for key in [
            key for key in self._resting if not session.lanes.isdisjoint(self._board.entries[key].agenda.lanes)
        ]:
            self._board.entries[key].tries = 0  # It may have the fixed code.
            self._wake(key)
        self.pump_soon(session.lanes)

    def is_first_in_line(self, session: Session, lane: str) -> bool:
        """Whether it may have new work in this lane without passing any that waits."""
        return lane not in self._board.waiting and session in self.lanes.get(lane, ())

    def drain(self, session: Session) -> None:
        for each in session.lanes:
            if session in self.lanes.get(each, ()):
                self.lanes[each].remove(session)
                if not self.lanes[each]:
                    del self.lanes[each]

    def leave(self, session: Session) -> None:
        """Its attempts stay its own until its lease is over, since it may connect again."""
        self.drain(session)
        for key in [key for key, each in self._deciding.items() if each is session]:
            del self._deciding[key]
            self._post(key)
        self.holdings.release_all(session)

    # Handing out

    def tick(self) -> None:
        now = time.monotonic()
        for key in [key for key, until in self._resting.items() if until <= now]:
            self._wake(key)
        self.pump_soon(tuple(self.lanes))

    def _wake(self, key: Key) -> None:
        del self._resting[key]
        self._post(key)

    def pump_soon(self, lanes: frozenset[str] | tuple[str, ...]) -> None:
        if ready := self._board.waiting.keys() & lanes:
            if not self._to_pump:
                asyncio.get_running_loop().call_soon(self._pump)
            self._to_pump |= ready

    def _pump(self) -> None:
        lanes, self._to_pump = list(self._to_pump), set()
        while lanes:  # One from each lane in turn, since they may share a worker's room.
            lanes = [each for each in lanes if self._hand_out(each)]

    def _hand_out(self, lane: str) -> bool:
        free = [each for each in self.lanes.get(lane, ()) if each.room_in(lane) > 0 and each.is_open]
        if not free or (key := self._board.take(lane)) is None:
            return False
        entry = self._board.entries[key]
        session = max(free, key=lambda each: each.room_in(lane))
        if lane[0] == "w":
            cached = next((each for each in free if each.id == entry.agenda.decider), session)
            session = free[-1 - entry.tries % len(free)] if entry.agenda.stalled else cached
            session.free_decisions -= 1
            self._deciding[key] = session
            self._background.spawn(self._send_decision(key, entry.sequence, session))
        else:
            session.free_attempts -= 1
            self._background.spawn(self._send_attempts(key, entry.sequence, lane, session))
        return True

    async def _send_decision(self, key: Key, sequence: int, session: Session) -> None:
        with self.working(key):
            try:
                head = await self._runs.at_least(key, sequence)
            except UnavailableError:
                head = Head()
            self.settle(key, head)
            run, now = head.state, datetime.now(UTC)
            if not (run and run.wants_decision(now) and decision_lane(run) in session.lanes):
                self.end_decision(key, session, in_vain=run is None)
                return
            if not run.stall:
                _QUEUED_DECISIONS.observe((now - (run.inbox[0].time if run.decisions else _ready(run))).total_seconds())
            session.send(protocol.DecisionTask.of(run, now))

    def end_decision(self, key: Key, session: Session, *, in_vain: bool) -> None:
        if self._deciding.get(key) is not session:
            return
        del self._deciding[key]
        session.free_decisions += 1
        self.pump_soon(session.lanes)
        if in_vain and (entry := self._board.entries.get(key)) and entry.agenda.is_open:
            rest = (2 if entry.agenda.stalled else 0.01) * 2 ** min(entry.tries, 16)
            self._resting[key] = time.monotonic() + min(rest, _LONGEST_REST_SECONDS if entry.agenda.stalled else 5)
            entry.tries += 1

    async def _send_attempts(self, key: Key, sequence: int, lane: str, first: Session) -> None:
        chosen: dict[int, Session] = {}
        reserved = [first]
        with self.working(key):
            try:
                head = await self._runs.at_least(key, sequence)
                if run := head.state:
                    chosen = self._choose(run, lane, reserved)
                if run and chosen:
                    claim = Claim(run.run_id, {seq: session.id for seq, session in chosen.items()})
                    origin = Origin(run.session_id, run.activities[next(iter(chosen))].span_id)
                    outcome = await self._runs.change(key, claim, SERVICE.after(origin))
                    head = outcome.head
                    for fact in outcome.facts:
                        assert isinstance(fact, facts.ActivityStarted) and head.state
                        self._send_attempt(key, head.state, fact.seq, chosen[fact.seq])
                self.settle(key, head)
                if not chosen:
                    self._leave_to_clock(key, lane)
            except UnavailableError:
                for session in chosen.values():
                    session.hang_up()
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                for session in reserved:
                    session.free_attempts += 1
                    self.pump_soon(session.lanes)

    def _leave_to_clock(self, key: Key, lane: str) -> None:
        """What waits in the lane has run out of time. Offering it again would spin until that is committed."""
        if (entry := self._board.entries.get(key)) and 0 < entry.agenda.due <= time.time():
            entry.agenda = entry.agenda._replace(lanes=tuple(each for each in entry.agenda.lanes if each != lane))

    def _choose(self, run: Run, lane: str, reserved: list[Session]) -> dict[int, Session]:
        """Adds to `reserved`. While other runs wait in the lane, each gets one attempt in turn."""
        now, chosen = datetime.now(UTC), dict[int, Session]()
        for seq, activity in run.activities.items():
            if not (is_ready(activity, now) and activity_lane(run, activity) == lane):
                continue
            if chosen:
                session = max(self.lanes.get(lane, reserved), key=lambda each: each.free_attempts)
                if session.free_attempts < 1 or len(chosen) == _CLAIMS_AT_ONCE or lane in self._board.waiting:
                    break
                session.free_attempts -= 1
                reserved.append(session)
            chosen[seq] = reserved[-1]
        return chosen

    def _send_attempt(self, key: Key, run: Run, seq: int, session: Session) -> None:
        activity = run.activities.get(seq)
        if not (activity and activity.started_at and activity.worker == session.id):
            return  # A later commit, seen before the claim's answer, has taken it away.
        _QUEUED_ATTEMPTS.observe((activity.started_at - activity.ready_at).total_seconds())
        task = protocol.ActivityTask.of(run, seq)
        self.holdings.hold(key, session, task.attempt)
        session.send(task)


def _ready(run: Run) -> datetime:
    return min(run.start_at or run.started_at, datetime.now(UTC))
