"""What a trace says of each event: one line, whether it is a failure, and whether it belongs in the audit.

The projector stores these, so a change here needs a new SCHEMA_VERSION there.
"""

from collections.abc import Callable
from typing import Any

from roost_domain.events import Event
from roost_domain.traces.resource import TraceEvent
from roost_domain.traces.tree import MESSAGE
from roost_domain.workflows.facts import BOOKKEEPING, INPUTS, ORDERS

# By name, so that a service with no contracts does not load Relay.
CONTRACT_STEPS = (
    *("ContractProposed", "PartyAnswered", "ContractEstablished", "ContractReopened", "ContractSuspended"),
    *("ContractResumed", "ContractTerminated", "ContractStepped", "ContractStepFailed"),
)
MAX_SUMMARY = 200
Data = dict[str, Any]
_MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, OverflowError, StopIteration)
"""An edge node can store anything."""


def _joined(*parts: object, by: str = ": ") -> str:
    return by.join(str(part) for part in parts if part)


def _failure(data: Data) -> str:
    failure = data["failure"]
    if failure is None:
        return "its worker was lost"
    while failure.get("cause"):
        failure = failure["cause"]
    return _joined(failure.get("type") or failure["kind"], failure.get("message"))


def _exit(data: Data) -> str:
    code, message = data["code"], data["message"]
    return _joined(f"exit code {code}", message != f"the command exited with code {code}" and message)


def _request(data: Data) -> str:
    request = data["request"]
    target = next(request[key] for key in ("workflow_id", "intent", "action", "name") if key in request)
    copy = "copy_name" in request and f"as {request['copy_name']}"
    path = request.get("path", "").partition("?")[0]  # A summary goes into spans, and a query can hold a secret.
    return _joined(f"#{data['seq']}", request["kind"], target, request.get("method"), path, copy, by=" ")


def _step_result(data: Data) -> str:
    result = data["result"] if isinstance(data["result"], dict) else {}
    status = "headers" in result and f"HTTP {result.get('status')}"
    return _joined(f"#{data['seq']}", status, "exit_code" in result and f"exit code {result['exit_code']}", by=" ")


def _standing(data: Data) -> Data:
    return data.get("forced") or (data.get("output") or {}).get("state") or {}


def _record(data: Data) -> str:
    given, state = data["input"], _standing(data)
    if given["type"] == "propose":
        return f"{given['intent']['name']} {given['contract_id']}"
    answer = state.get("answers", {}).get(given.get("role"), {})
    fields = ", ".join(each["field"] for each in answer.get("problems", ()))
    said = f"{given['type']} ({given['role']})" if "role" in given else given["type"]
    return _joined(
        said, data.get("failure"), fields and f"malformed: {fields}", state.get("outcome"), given.get("reason")
    )


def _plain(data: Data) -> str:
    return _joined(*(data.get(key) for key in ("phase", "reason", "cause", "message")))


_SUMMARIES: dict[str, str | Callable[[Data], str]] = {
    "ActorClaimed": "{holder[name]}, epoch {epoch}",
    "ActorAdopted": "{holder[name]}",
    "SuspendRequested": lambda data: "hold" if data["hold"] else "",
    "RestartRequested": "run {run}",
    "CommandStarted": "run {run}",
    "CommandExited": _exit,
    "SnapshotStored": "{snapshot[size]:,} bytes",
    "ForkRequested": "as {name}",
    "TaskForked": "from {parent}",
    "TaskParented": "child of {parent[name]}",
    "ChildAdded": "{name}",
    "ChildRemoved": "{name}",
    "ImagePinned": "{image[digest]}",
    "ReferencesChecked": lambda data: "{kind} {name} is missing".format(**data["missing"]) if data["missing"] else "",
    "EgressDenied": lambda data: _joined(_joined(data["host"], data["port"], by=":"), data["reason"]),
    "UsageRecorded": "{total[requests]:,} requests, {total[prompt_tokens]:,} + {total[completion_tokens]:,} tokens",
    "AccountCharged": "{task[name]}: {usage[prompt_tokens]:,} + {usage[completion_tokens]:,} tokens",
    "LimitSet": lambda data: (
        ", ".join(f"{most:,} {what}" for what, most in data["limit"].items() if most) or "no limit"
    ),
    "ApprovalAwaited": "{action}",
    "ApprovalAsked": "{action}",
    "WaiterJoined": "{task[name]}",
    "WakeRequested": lambda data: data["approval"] or data["child"] or "",
    "WorkflowStarted": "{launch[workflow_type]}",
    "SignalReceived": "{name}",
    "ActivityScheduled": "#{seq} {name}",
    "TimerStarted": "#{seq} {seconds:g} s",
    "MarkerRecorded": "{kind} {id}",
    "StepRequested": _request,
    "StepCompleted": _step_result,
    "WorkflowFailed": _failure,
    "WorkflowStalled": lambda data: _joined(data["cause"], data["place"], by=", at "),
    **dict.fromkeys(("ActivityStarted", "ActivityCompleted", "TimerFired", "StepBegun", "CancelOrdered"), "#{seq}"),
    **dict.fromkeys(
        ("ActivityFailed", "ActivityRetrying", "StepFailed"), lambda data: f"#{data['seq']} {_failure(data)}"
    ),
    **dict.fromkeys(CONTRACT_STEPS, _record),
    MESSAGE: "-> {to}, {bytes:,} bytes",
    "FallbackEngaged": lambda data: f"silent: {', '.join(data['silent'])}",
    "ResourceAllocated": "to {holder[member]}, fence {fence}",
    "ResourcePolicySet": "{policy}",
    "BreakerOpened": "{intent}: {failure_rate:.0%} of {samples} failed",
    "BreakerClosed": "{intent}",
    "CapabilitiesDeclared": lambda data: ", ".join(each["function"] for each in data["capabilities"]),
    "IntentDefined": "{intent[name]}",
    "ModuleUploaded": "{module[name]}",
    "TokenCreated": lambda data: f"{', '.join(data['grant']['roles'])} in {', '.join(data['grant']['atespaces'])}",
}
_FAILURES = {
    *("ActorFailed", "ActorLost", "SuspendFailed", "SnapshotFailed", "SetupFailed", "EgressDenied"),
    *("ActivityFailed", "StepFailed", "WorkflowFailed", "WorkflowStalled", "WorkflowTimedOut"),
    *("ContractStepFailed", "FallbackEngaged", "FallbackFailed", "BreakerOpened"),
}
_BAD_ENDS = ("rejected", "expired", "failed")
_FAILS_IF: dict[str, Callable[[Data], object]] = {
    "CommandExited": lambda data: data["code"],
    "ReferencesChecked": lambda data: data["missing"],
    "ActivityRetrying": lambda data: not data.get("given_back"),
    **dict.fromkeys(
        CONTRACT_STEPS,
        lambda data: data["input"]["type"] == "error" or _standing(data).get("outcome") in _BAD_ENDS,
    ),
}
_ASKED_OF_A_RUN = {"WorkflowStarted", "SignalReceived", "CancelRequested", "WorkflowTerminated"}
_ROUTINE = {*INPUTS, *ORDERS, *BOOKKEEPING, "ActorClaimed"} - _ASKED_OF_A_RUN
"""These carry a token's name, but are a worker's bookkeeping, or the wake that any request may cause."""


def summary(event: Event) -> str:
    how = _SUMMARIES.get(event.type, _plain)
    try:
        text = how.format_map(event.data) if isinstance(how, str) else how(event.data)
    except _MISSHAPEN:
        return ""
    text = " ".join(str(text)[: 4 * MAX_SUMMARY].split())
    return text if len(text) <= MAX_SUMMARY else text[: MAX_SUMMARY - 3] + "..."


def is_failure(event: Event) -> bool:
    try:
        return event.type in _FAILURES or (event.type in _FAILS_IF and bool(_FAILS_IF[event.type](event.data)))
    except _MISSHAPEN:
        return False


def is_audited(event: Event | TraceEvent) -> bool:
    """Whether a token did it. The principals of services, tasks, workflows and agents have a colon."""
    return ":" not in event.principal and event.type not in _ROUTINE


def outline(event: Event, kind: str = "", atespace: str = "", name: str = "") -> TraceEvent:
    shown = {"kind": kind, "atespace": atespace, "name": name, "summary": summary(event), "failed": is_failure(event)}
    return TraceEvent.model_validate(dict(event) | shown)
