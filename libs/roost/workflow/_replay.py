"""Bringing an instance up to the end of a history."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from roost._definitions import WorkflowDefinition
from roost.workflow._faults import StalledError
from roost.workflow._instance import Guard, Instance
from roost_domain.errors import InvalidError
from roost_domain.events import Event
from roost_domain.workflows import facts
from roost_domain.workflows.state import Input

_TURN_SECONDS = 0.02


def new_instance(definitions: Mapping[str, WorkflowDefinition], start: Input, guard: Guard | None) -> Instance:
    if start.type != "WorkflowStarted":
        raise InvalidError(
            "the history does not begin with WorkflowStarted; save it with `ax workflow history -o json`"
        )
    if (name := start.data["launch"]["workflow_type"]) not in definitions:
        raise InvalidError(f"workflow {name!r} is not registered; add its class to workflows=")
    return Instance(definitions[name], start, guard)


def as_input(number: int, event: Event) -> Input:
    return Input(number=number, type=event.type, time=event.time, data=event.data)


async def replay(instance: Instance, events: Sequence[Event]) -> list[Input]:
    """Gives the inputs that no decision has seen. Other work goes on meanwhile. Raises StalledError."""
    waiting: list[Input] = []
    turn = time.monotonic()
    for number, event in enumerate(events, 1):
        if event.type in facts.INPUTS:
            waiting.append(as_input(number, event))
        elif event.type == "WorkflowDecided":
            decided = facts.WorkflowDecided.model_validate(event.data)
            if decided.engine > facts.ENGINE:
                raise _too_new(number, f"engine {decided.engine}")
            end = number
            while end < len(events) and events[end].type in facts.ORDERS:
                end += 1
            inputs = [each for each in waiting if each.number <= decided.through]
            waiting = waiting[len(inputs) :]
            instance.decide(inputs, decided.time, decided.crowded, list(enumerate(events[number:end], number + 1)))
            if time.monotonic() - turn > _TURN_SECONDS:
                await asyncio.sleep(0)
                turn = time.monotonic()
        elif event.type not in facts.ORDERS and event.type not in facts.BOOKKEEPING:
            raise _too_new(number, event.type)
    return waiting


def _too_new(number: int, what: str) -> StalledError:
    cause = f"the history comes from a newer Roost ({what}); upgrade this worker"
    return StalledError(facts.WorkflowStalled(kind="error", cause=cause, place=f"event {number}"), None)
