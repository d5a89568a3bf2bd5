"""How approvals are shown. The action and the details are an agent's words, so all of them pass through `cell`."""

import json
from datetime import UTC, datetime

from roost_cli.ax.kind import Kind
from roost_cli.ax.output import Json, age, cell, labelled, with_age

_ACTION_IN_TABLE = 80


def _asker(approval: Json) -> str:
    asker = approval["spec"]["asker"]
    return f"{asker['kind'].lower()}/{asker['name']}"


def _time_left(approval: Json) -> str | None:
    if approval["status"]["phase"] != "Pending":
        return None
    return age(datetime.now(UTC).isoformat(), datetime.fromisoformat(approval["spec"]["deadline"]))


def _short_action(approval: Json) -> str:
    """It says what it leaves out, so that padding cannot hide the rest of a command."""
    action = cell(approval["spec"]["action"])
    hidden = len(action) - _ACTION_IN_TABLE
    return f"{action[:_ACTION_IN_TABLE]}... (+{hidden} more)" if hidden > 0 else action


def _details(details: Json) -> list[str]:
    """Every line is indented, so that none can pass for a field."""
    lines = []
    for name, value in details.items():
        first, *more = (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split("\n")
        if more:
            lines += [f"  {cell(name)}:", *(f"    | {line and cell(line)}" for line in (first, *more))]
        else:
            lines.append(f"  {cell(name)}: {cell(first)}")
    return lines


def _describe(approval: Json) -> list[str]:
    metadata, spec, status = approval["metadata"], approval["spec"], approval["status"]
    left = _time_left(approval)
    fields = {
        "ID": metadata["name"],
        "Atespace": metadata["atespace"],
        "Asker": _asker(approval),
        "Action": spec["action"],
        "Asked": with_age(metadata["creationTimestamp"]),
        "Deadline": spec["deadline"] + (f" (in {left})" if left else ""),
        "Default": spec["default"],
        "Deciders": ", ".join(spec["deciders"]) or "<any token with the approve role>",
        "Waiting": ", ".join(status["waiting"]),
        "Phase": status["phase"],
        "Decided By": status.get("decidedBy"),
        "Decided": status.get("decidedAt"),
        "Reason": status.get("reason"),
        "Tokens": status.get("tokens"),
        "Session": status["sessionId"],
    }
    return [*labelled(fields), "Details:", *_details(spec["details"])]


APPROVAL = Kind(
    "approval",
    "approvals",
    {
        "ID": lambda approval: approval["metadata"]["name"],
        "ATESPACE": lambda approval: approval["metadata"]["atespace"],
        "ASKER": _asker,
        "PHASE": lambda approval: approval["status"]["phase"],
        "AGE": lambda approval: age(approval["metadata"]["creationTimestamp"]),
        "EXPIRES-IN": _time_left,
        "ACTION": _short_action,
    },
    {
        "DECIDERS": lambda approval: ",".join(approval["spec"]["deciders"]),
        "DECIDED-BY": lambda approval: approval["status"].get("decidedBy"),
        "REASON": lambda approval: approval["status"].get("reason"),
    },
    lists_open_only=True,
    describe=_describe,
)
