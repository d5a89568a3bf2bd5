"""What the release's trace must show."""

from examples.harness import check
from roost.client import Trace, TraceEvent


def causes(trace: Trace, event: TraceEvent) -> list[TraceEvent]:
    """From the event back to its root."""
    chain = [event]
    while chain[-1].parent is not None:
        chain.append(trace.events[chain[-1].parent])
    return chain


def check_trace(trace: Trace) -> TraceEvent:
    """Gives the reviewer's wake."""

    def events(type: str, name: str = "") -> list[TraceEvent]:
        return [each for each in trace.events if each.type == type and each.name.startswith(name)]

    def follow(effects: list[TraceEvent], type: str) -> bool:
        return bool(effects) and all(type in [cause.type for cause in causes(trace, each)] for each in effects)

    kinds = {each.kind for each in trace.events}
    check(kinds >= {"workflow", "task", "contract", "approval"}, "it has the run, its tasks, contract and approval")
    lost = [each for each in trace.events if each.causality_id and each.parent is None]
    check(not lost and not trace.truncated, f"each of its {len(trace.events)} events is a root, or has its cause in it")
    forks = events("TaskForked")
    check(len(forks) == 2 and follow(forks, "WorkflowStarted"), "the run caused both forks")
    wakes = events("ActorStarted", "reviewer")[:1]
    check(follow(wakes, "ContractProposed") and follow(wakes, "WorkflowStarted"), "its contract woke the reviewer")
    frames = events("MessageSent")
    check(len(frames) == 2 and follow(frames, "ContractEstablished"), "the patch and the verdict are in it, as frames")
    check(follow(events("WorkflowCompleted"), "ApprovalDecided"), "the decision caused the run's end")
    return wakes[0]
