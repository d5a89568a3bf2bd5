"""The parking lot: actors that wait for a slot, first come, first served.

An actor has one place however many wait for it. A worker's report moves the queue; nothing polls. An actor that
no worker suits, or whose atespace is at its quota of slots, does not hold up those behind it.
"""

import asyncio
import contextvars
import logging
from collections import Counter
from dataclasses import dataclass, field

from roost_domain.errors import RoostError, UnavailableError
from roost_domain.tasks import placement
from roost_domain.tasks.facts import Holder
from roost_domain.tasks.placement import WorkerReport
from roost_domain.tasks.state import TaskState
from roost_platform.background import Background, Nudge
from roost_platform.bus import Bus
from roost_platform.quotas.ceilings import Ceilings
from roost_platform.repository import Origin
from roost_platform.tasks.demand import Waiting, announce_demand
from roost_platform.tasks.fleet import ClaimAnswer, ClaimRequest, Fleet, claims_subject

logger = logging.getLogger(__name__)
_CLAIM_SECONDS = 3
_REST_SECONDS = 0.1
"""After a worker has counted an atespace's slots otherwise than the lot: one of them has yet to hear a report."""


@dataclass(frozen=True, slots=True)
class Placed:
    holder: Holder
    epoch: int


@dataclass
class _Place:
    state: TaskState
    caller: str | None
    origin: Origin | None
    outcome: asyncio.Future[Placed | None]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    waiters: int = 0
    asking: bool = False
    resting: bool = False

    def as_waiting(self) -> Waiting:
        state, requests = self.state, self.waiters if self.caller else 0
        return Waiting(state.id, state.atespace, state.spec.worker_selector, requests, state.name)


class Lot:
    def __init__(self, bus: Bus, fleet: Fleet, background: Background, capacity: int, ceilings: Ceilings) -> None:
        self._bus = bus
        self._fleet = fleet
        self._background = background
        self._capacity = capacity
        self._ceilings = ceilings
        self._places: dict[str, _Place] = {}
        self._asked: Counter[str] = Counter()
        self._asked_for: Counter[str] = Counter()
        """The same requests to workers, by atespace."""
        self.waiting = 0
        self._changed = Nudge()
        fleet.on_report = self._dispatch
        background.spawn(announce_demand(bus, self._demand, self._changed))

    def why_waiting(self, state: TaskState) -> str:
        if self._is_held_back(state):
            return placement.why_held_back(state.atespace, self._quota(state) or 0)
        return placement.why_unplaced(state, self._fleet.workers)

    async def place(self, state: TaskState, caller: str | None, origin: Origin | None = None) -> Placed | None:
        """Wait until a worker has claimed the actor. None means that `state` was out of date."""
        place = self._places.get(state.id)
        # Requests that wait for a quota must leave room for those of other atespaces.
        capacity = self._capacity // 2 if caller and self._is_held_back(state) else self._capacity
        if self.waiting >= capacity and not (place.asking if place else self.choose(state)):
            raise UnavailableError(
                f"the parking lot is full, with {self.waiting} waiting: {self.why_waiting(state)}", code="lot_full"
            )
        if place is None:
            place = self._places[state.id] = _Place(state, caller, origin, asyncio.get_running_loop().create_future())
            self._dispatch()
        place.waiters += 1
        self.waiting += 1
        self._changed()
        try:
            return await asyncio.shield(place.outcome)
        finally:
            self.waiting -= 1
            place.waiters -= 1
            self._changed()
            if not place.waiters:
                self._leave(place)

    def refresh(self, state: TaskState) -> None:
        """Take note of a waiting task's new state. It keeps its place."""
        if place := self._places.get(state.id):
            place.state = state
            self._dispatch()

    def _demand(self) -> list[Waiting]:
        """An actor that a worker is claiming already counts among that worker's slots.

        More workers would not help those beyond a quota, so they are left out.
        """
        left: dict[str, int] = {}
        demand = []
        for place in self._places.values():
            if place.asking:
                continue
            if (quota := self._quota(place.state)) is not None:
                atespace = place.state.atespace
                if atespace not in left:
                    left[atespace] = quota - self._taken(atespace)
                left[atespace] -= 1
                if left[atespace] < 0:
                    continue
            demand.append(place.as_waiting())
        return demand

    def _quota(self, state: TaskState) -> int | None:
        return self._ceilings.of(state.atespace).slots

    def _taken(self, atespace: str) -> int:
        return placement.share_of(atespace, self._fleet.workers).used + self._asked_for[atespace]

    def _is_held_back(self, state: TaskState) -> bool:
        quota = self._quota(state)
        return quota is not None and not placement.can_have_slot(
            placement.share_of(state.atespace, self._fleet.workers), quota
        )

    def _leave(self, place: _Place) -> None:
        if self._places.get(place.state.id) is place:
            del self._places[place.state.id]

    def _workers(self) -> list[WorkerReport]:
        """As they will be once the claims under way have been answered."""
        return [
            each.model_copy(update={"room": each.room - asked, "used": each.used + asked})
            if (asked := self._asked[each.name])
            else each
            for each in self._fleet.workers
        ]

    def choose(self, state: TaskState) -> WorkerReport | None:
        return None if self._is_held_back(state) else placement.choose(state, self._workers())

    def _dispatch(self) -> None:
        if self._places:
            self._changed()
        places = [place for place in self._places.values() if not (place.asking or place.resting)]
        workers = self._workers() if places else []
        at_quota: dict[str, list[_Place]] = {}
        settled: set[str] = set()  # So that a long queue behind a quota costs the others little.
        for place in places:
            atespace = place.state.atespace
            if atespace in settled:
                continue
            if not any(each.room > 0 for each in workers):
                return
            if not (worker := placement.choose(place.state, workers)):
                continue
            quota = self._quota(place.state)
            if quota is not None and (atespace in at_quota or self._taken(atespace) >= quota):
                at_quota.setdefault(atespace, []).append(place)
                if len(at_quota[atespace]) > placement.share_of(atespace, workers).leaving:
                    settled.add(atespace)
            else:
                self._send(place, worker)
                workers = self._workers()
        for atespace, held in at_quota.items():
            quota = self._quota(held[0].state) or 0
            if not self._asked_for[atespace] and (room := placement.make_room(atespace, quota, len(held), workers)):
                self._send(held[0], *room)

    def _send(self, place: _Place, worker: WorkerReport, keep: int | None = None) -> None:
        place.asking = True
        self._asked[worker.name] += 1
        self._asked_for[place.state.atespace] += 1
        # In the waiter's context, so that the claim joins its trace.
        place.context.run(self._background.spawn, self._ask(place, worker, keep))

    async def _ask(self, place: _Place, worker: WorkerReport, keep: int | None) -> None:
        state = place.state
        request = ClaimRequest(
            atespace=state.atespace,
            name=state.name,
            task_id=state.id,
            caller=place.caller,
            origin=place.origin,
            keep=keep,
        )
        answer = None
        try:
            answer = await self._bus.call(claims_subject(worker.name), request, ClaimAnswer, _CLAIM_SECONDS)
        except UnavailableError as error:
            logger.warning("worker %s did not take %s: %s", worker.name, state.actor, error)
            self._fleet.forget(worker.name)
        except RoostError:
            self._settle(place, None)
        finally:
            place.asking = False
            _count_down(self._asked, worker.name)
            _count_down(self._asked_for, state.atespace)
        if answer:
            if answer.at_quota:
                place.resting = True
                asyncio.get_running_loop().call_later(_REST_SECONDS, self._end_rest, place)
            if answer.epoch is not None:
                self._settle(place, Placed(answer.report.holder, answer.epoch))
            self._fleet.hear(answer.report)
        self._dispatch()

    def _end_rest(self, place: _Place) -> None:
        place.resting = False
        self._dispatch()

    def _settle(self, place: _Place, placed: Placed | None) -> None:
        self._leave(place)
        place.outcome.set_result(placed)


def _count_down(counts: Counter[str], key: str) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
