"""How a task is shown. Works on plain JSON, so that reading needs no pydantic."""

import shlex

from roost_cli.ax.kind import Kind
from roost_cli.ax.output import Columns, Json, age, labelled, table, with_age


def _ready(task: Json) -> Json:
    return next((each for each in task["status"].get("conditions", []) if each["type"] == "Ready"), {})


COLUMNS: Columns = {
    "NAME": lambda task: task["metadata"]["name"],
    "ATESPACE": lambda task: task["metadata"]["atespace"],
    "PHASE": lambda task: task["status"]["phase"],
    "ACTOR": lambda task: task["status"].get("actor"),
    "WORKER-IP": lambda task: task["status"].get("workerIP"),
    "AGE": lambda task: age(task["metadata"].get("creationTimestamp")),
}
WIDE_COLUMNS: Columns = {
    "TIER": lambda task: task["status"].get("tier"),
    "WORKER": lambda task: task["status"].get("worker"),
    "REASON": lambda task: _ready(task).get("reason"),
}


def describe(task: Json) -> list[str]:
    from roost_domain.units import format_bytes

    metadata, spec, status = task["metadata"], task["spec"], task["status"]
    snapshot, resources = status.get("snapshot"), spec.get("resources", {})
    usage, approval = status.get("usage"), status.get("pendingApproval")
    fields = {
        "Name": metadata["name"],
        "Atespace": metadata["atespace"],
        "Labels": _pairs(metadata.get("labels", {})),
        "Created": with_age(metadata["creationTimestamp"]),
        "Forked From": status.get("forkedFrom"),
        "Parent": status.get("parent"),
        "Image": spec.get("image") or "<default>",
        "Image Digest": status.get("imageDigest"),
        "Command": shlex.join(spec.get("command", [])),
        "Environment": ", ".join(variable["name"] for variable in spec.get("env", [])),
        "Workspaces": ", ".join(workspace["name"] for workspace in spec.get("workspaces", [])),
        "Gateway": spec.get("gateway", {}).get("name"),
        "Model": spec.get("model", {}).get("name"),
        "Budget": _pairs(spec.get("budget", {})),
        "Requests": _pairs(resources.get("requests", {})),
        "Limits": _pairs(resources.get("limits", {})) or "<default>",
        "Restart Policy": spec.get("restartPolicy"),
        "Debug": str(spec.get("debug", False)).lower(),
        "TTY": str(spec.get("tty", False)).lower(),
        "Phase": status["phase"],
        "Exit Code": status.get("exitCode"),
        "Restarts": status.get("restarts"),
        "Usage": usage and _pairs(usage),
        "Awaits Approval": approval and f"{approval['id']}: {approval['action']}, {with_age(approval['requestedAt'])}",
        "Actor": status.get("actor"),
        "Tier": status.get("tier"),
        "Wakes At": status.get("wakeAt"),
        "Worker": status.get("worker"),
        "Worker IP": status.get("workerIP"),
        "Snapshot": snapshot and f"{format_bytes(snapshot['sizeBytes'])}, {with_age(snapshot['time'])}",
        "ID": status.get("id"),
        "Session": status.get("sessionId"),
    }
    conditions = [
        (each["type"], each["status"], each["reason"], age(each["lastTransitionTime"]), each.get("message"))
        for each in status.get("conditions", [])
    ]
    return [
        *labelled(fields),
        "Conditions:",
        *(f"  {line}" for line in table(("TYPE", "STATUS", "REASON", "AGE", "MESSAGE"), conditions)),
    ]


def progress(task: Json) -> str:
    """One line on where the task stands."""
    status, ready = task["status"], _ready(task)
    facts = {
        "ready": ready.get("status"),
        "reason": ready.get("reason"),
        "tier": status.get("tier"),
        "worker": status.get("worker"),
        "exit": status.get("exitCode"),
    }
    known = " ".join(f"{name}={value}" for name, value in facts.items() if value is not None)
    return f"{status['phase']:11} {known}" + (f": {ready['message']}" if ready.get("message") else "")


def _pairs(mapping: Json) -> str:
    return ", ".join(f"{key}={value}" for key, value in mapping.items())


TASK = Kind(
    "task",
    "tasks",
    COLUMNS,
    WIDE_COLUMNS,
    describe=describe,
    notable_event="EgressDenied",
    delete=lambda client: client.delete_task,
    select=lambda client: client.list_tasks,
)
