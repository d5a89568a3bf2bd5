"""Checks workflow code against saved histories, with no server."""

from collections.abc import AsyncIterable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from roost._definitions import definition_of
from roost.client import WorkflowHistory
from roost.exceptions import NondeterminismError
from roost.worker._watchdog import Watchdog
from roost.workflow._faults import StalledError
from roost.workflow._replay import as_input, new_instance, replay


@dataclass(frozen=True)
class WorkflowReplayResult:
    history: WorkflowHistory
    replay_failure: NondeterminismError | None


@dataclass(frozen=True)
class WorkflowReplayResults:
    replay_failures: Mapping[str, NondeterminismError]
    """By run id."""


class Replayer:
    def __init__(self, *, workflows: Sequence[type], debug_mode: bool = False) -> None:
        self._definitions = {each.run.name: each for each in map(definition_of, workflows)}
        self._debug_mode = debug_mode

    async def replay_workflow(
        self, history: WorkflowHistory, *, raise_on_replay_failure: bool = True
    ) -> WorkflowReplayResult:
        """Raises NondeterminismError, with the cause and the place, if this code would stall that run."""
        failure = None
        with Watchdog(interrupts=not self._debug_mode) as watchdog:
            instance = new_instance(self._definitions, as_input(1, history.events[0]), watchdog)
            try:
                await replay(instance, history.events)
            except StalledError as error:
                failure = NondeterminismError(f"workflow {history.workflow_id!r}: {error}")
                failure.__cause__ = error.__cause__
            finally:
                instance.discard()
        if failure and raise_on_replay_failure:
            raise failure
        return WorkflowReplayResult(history, failure)

    async def replay_workflows(
        self,
        histories: Iterable[WorkflowHistory] | AsyncIterable[WorkflowHistory],
        *,
        raise_on_replay_failure: bool = True,
    ) -> WorkflowReplayResults:
        failures: dict[str, NondeterminismError] = {}

        async def check(history: WorkflowHistory) -> None:
            result = await self.replay_workflow(history, raise_on_replay_failure=raise_on_replay_failure)
            if result.replay_failure:
                failures[history.run_id] = result.replay_failure

        if isinstance(histories, AsyncIterable):
            async for history in histories:
                await check(history)
        else:
            for history in histories:
                await check(history)
        return WorkflowReplayResults(failures)
