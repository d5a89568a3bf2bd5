"""What a worker reports: a decision, the run's start or an attempt's end, or both in one commit.

Nobody claims a decision. It names how many came before it, so of two workers that decide at once, one is refused.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import ValidationError

from roost_domain.errors import InvalidError, RoostError, TooLargeError
from roost_domain.events import Fact
from roost_domain.workflows import chain, facts
from roost_domain.workflows.attempts import CANCELLED, after_failure, after_loss, held
from roost_domain.workflows.commands import Start
from roost_domain.workflows.limits import (
    EVENT_OVERHEAD_BYTES,
    MAX_DECISION_BYTES,
    MAX_EVENTS,
    MAX_PENDING_STEPS,
    measure,
)
from roost_domain.workflows.protocol import Decision, Ending, Report
from roost_domain.workflows.state import Run

_MUST_BE_SEEN = (facts.SignalReceived.__name__, facts.CancelRequested.__name__)
_NUMBERED = (facts.ActivityScheduled, facts.TimerStarted, facts.StepRequested)
_FRESH = timedelta(seconds=2)
_FULL = f"its history reached the limit of {MAX_EVENTS:,} events or 50 MiB; have long workflows continue as new"


def read_orders(decision: Decision) -> list[Fact]:
    """The SDK checks all this where the order is given."""
    size = 0
    for order in decision.orders:
        size += measure(order.data, f"an order of type {order.type[:80]}", wrapped=True) + EVENT_OVERHEAD_BYTES
    if size > MAX_DECISION_BYTES:
        raise TooLargeError("one decision's orders are over 5 MiB together; await some before giving more")
    try:
        orders = [facts.ORDERS[order.type].model_validate(order.data) for order in decision.orders]
    except (KeyError, ValidationError) as error:
        raise InvalidError(f"the server cannot take an order ({str(error)[:1000]}); upgrade the server") from None
    if any(isinstance(order, facts.CLOSING_ORDERS) for order in orders[:-1]):
        raise InvalidError("an order follows the one that closes the run")
    return orders


@dataclass(frozen=True)
class Accept:
    """Puts a report in the history, as far as it still holds."""

    report: Report
    worker: str
    straight_back: Collection[int] = ()
    """The new activities that this worker gets in the same commit."""

    def __call__(self, run: Run | None, now: datetime) -> list[Fact]:
        report, decision = self.report, self.report.decision
        if run is None or run.run_id != report.run.run_id or not run.is_open:
            return []
        if report.stall:
            return _stall(run, report.stall) if report.follows == run.decisions else []
        ended = _end(run, report.ending, now) if report.ending else []
        if decision is None or decision.follows != run.decisions:
            return ended
        through = decision.through
        if through is None:
            # It was decided as if nothing else had happened.
            if run.inbox or not (ended and isinstance(ended[0], facts.ActivityCompleted)):
                return ended
            through = run.length + 1
        elif not run.through < through <= run.length:
            return ended
        try:
            return ended + self._decide(run, decision, through, now)
        except RoostError as error:
            return ended + _stall(run, facts.WorkflowStalled(kind="error", cause=error.message))

    def _decide(self, run: Run, decision: Decision, through: int, now: datetime) -> list[Fact]:
        orders = read_orders(decision)
        closes = bool(orders) and isinstance(orders[-1], facts.CLOSING_ORDERS)
        if closes and any(each.number > through and each.type in _MUST_BE_SEEN for each in run.inbox):
            return [facts.ClosePostponed()]
        if not closes and (run.fullness >= 1 or run.length + len(orders) > MAX_EVENTS):
            return [facts.WorkflowTerminated(reason=_FULL)]
        numbers = [order.seq for order in orders if isinstance(order, _NUMBERED)]
        if numbers != list(range(run.last_seq + 1, run.last_seq + 1 + len(numbers))):
            raise InvalidError("the orders are not numbered in turn")
        # Twice the SDK's limit, since the SDK does not count what this decision cancels.
        if run.pending + len(numbers) > 2 * MAX_PENDING_STEPS + 1 + sum(_cancels(order) for order in orders):
            raise TooLargeError(f"over {MAX_PENDING_STEPS:,} activities, timers and steps are pending; await some")
        decided = facts.WorkflowDecided(
            through=through, time=decision.time, engine=decision.engine, crowded=decision.crowded, worker=self.worker
        )
        stored = [self._complete(run, order, now, closes) for order in orders]
        return [decided, *stored, *([] if closes else _cancelled_at_once(run, stored, self.report.ending))]

    def _complete(self, run: Run, order: Fact, now: datetime, closes: bool) -> Fact:
        """Fills in what is the server's to say."""
        match order:
            case facts.ActivityScheduled(seq=seq):
                if not (order.start_to_close or order.schedule_to_close):
                    raise InvalidError("an activity needs start_to_close_timeout or schedule_to_close_timeout")
                worker = self.worker if seq in self.straight_back and not closes else None
                return order.model_copy(update={"worker": worker})
            case facts.WorkflowCompleted(result=result):
                return facts.WorkflowCompleted(result=result, successor=chain.next_on_schedule(run, now, result))
            case facts.WorkflowFailed(failure=failure):
                following = chain.next_on_schedule(run, now, run.last_result)
                return facts.WorkflowFailed(failure=failure, successor=following)
            case facts.WorkflowContinuedAsNew(launch=launch):
                kept = {"execution_timeout": run.launch.execution_timeout, "cron_schedule": run.launch.cron_schedule}
                launch = (launch or run.launch).model_copy(update=kept)
                return facts.WorkflowContinuedAsNew(successor=chain.successor(run, launch, None, run.last_result))
        return order


@dataclass(frozen=True)
class AcceptOpening:
    """Starts a run with its first decision. Anything but a plain start of an unused id is left to the api."""

    atespace: str
    accept: Accept

    def __call__(self, run: Run | None, now: datetime) -> list[Fact]:
        report = self.accept.report
        opening, decision = report.opening, report.decision
        if run or not (opening and decision) or opening.launch.cron_schedule:
            return []
        if not now - _FRESH < decision.time <= now:  # The code took that for the time of its start.
            return []
        try:
            (started,) = Start(self.atespace, report.run.workflow_id, opening.launch, opening.request_id)(None, now)
        except RoostError:
            return []
        return [started, *self.accept(Run(session_id="", started_at=now, length=1, **started.__dict__), now)]


def _cancels(order: Fact) -> bool:
    return isinstance(order, facts.CancelOrdered) and not order.wait


def _cancelled_at_once(run: Run, orders: list[Fact], ending: Ending | None) -> list[Fact]:
    """The code waits for these to end, and no worker has them."""
    idle = {seq for seq, each in run.activities.items() if not each.worker and not (ending and ending.seq == seq)}
    idle |= {each.seq for each in orders if isinstance(each, facts.ActivityScheduled) and not each.worker}
    waited = [each.seq for each in orders if isinstance(each, facts.CancelOrdered) and each.wait]
    return [facts.ActivityFailed(seq=seq, failure=CANCELLED) for seq in dict.fromkeys(waited) if seq in idle]


def _stall(run: Run, stall: facts.WorkflowStalled) -> list[Fact]:
    """A stalled run is tried again and again, so only a new fault is stored."""
    known = run.stall and run.stall.kind == stall.kind and (stall.kind == "no_yield" or run.stall.place == stall.place)
    return [] if known or run.fullness >= 1 else [stall]


def _end(run: Run, ending: Ending, now: datetime) -> list[Fact]:
    seq, failure, details = ending.seq, ending.failure, ending.heartbeat_details
    if not held(run, run.run_id, seq, ending.delivery):
        return []
    try:
        if details:
            measure(details, "the heartbeat's details")
        measure(failure.model_dump(mode="json") if failure else ending.result, "the activity's result", wrapped=True)
    except RoostError as error:
        failure, details = facts.Failure(kind="application", type="BadPayload", message=error.message), None
        return [facts.ActivityFailed(seq=seq, failure=failure)]
    if ending.given_back:
        return [after_loss(run, seq, details, now, counted=False)]
    if failure:
        return [after_failure(run, seq, failure, details, now)]
    return [facts.ActivityCompleted(seq=seq, result=ending.result)]
