"""How workflow runs are shown. Names, payloads and failures are users' text, so all of them are escaped."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from roost_cli.ax.output import Columns, Json, age, as_json_line, labelled, printable, section, shortened, table

_MAX_VALUE = 100
_MAX_DETAIL = 240
_PROBLEMS = {"error": "Bug", "mismatch": "History mismatch", "no_yield": "Never yields", "no_worker": "No worker"}
_PAYLOADS = ("result", "value")
_ONLY_IN_JSON = {
    *("atespace", "workflow_id", "run_id", "request_id", "recent_signals", "farewells"),
    *("time", "engine", "worker", "stack", "successor"),
}


def _status(run: Json) -> str:
    return f"{run['status']} (stalled)" if run.get("stalled") else str(run["status"])


COLUMNS: Columns = {
    "ID": lambda run: run["workflowId"],
    "ATESPACE": lambda run: run["atespace"],
    "TYPE": lambda run: run["workflowType"],
    "STATUS": _status,
    "RUN-ID": lambda run: run["runId"],
    "AGE": lambda run: age(run["startedAt"]),
}
WIDE_COLUMNS: Columns = {
    "TASK-QUEUE": lambda run: run["taskQueue"],
    "EVENTS": lambda run: run["historyLength"],
    "CLOSED": lambda run: age(run.get("closedAt")),
}


def _when(timestamp: str | None) -> str | None:
    if timestamp is None:
        return None
    moment, now = datetime.fromisoformat(timestamp), datetime.now(UTC)
    distance = f"in {age(now.isoformat(), moment)}" if moment > now else f"{age(timestamp, now)} ago"
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ} ({distance})"


def _quoted(text: str) -> list[str]:
    """Every line is marked, so that none can pass for a field."""
    return [f"  | {printable(line)}" for line in text.rstrip().split("\n")] if text.strip() else []


def problem_line(problem: Json) -> str:
    place = f" (at {problem['place']})" if problem["place"] else ""
    return printable(f"{_PROBLEMS[problem['kind']]}: {problem['cause']}{place}")


def failure_lines(failure: Json, lead: str = "") -> list[str]:
    name = failure["type"] if failure["kind"] in ("application", "task") else ""  # The others' messages say it.
    lines = [printable(lead + ": ".join(filter(None, (name, failure["message"]))))]
    if failure["details"]:
        lines.append(f"  Details: {shortened(as_json_line(failure['details']), _MAX_DETAIL)}")
    if cause := failure.get("cause"):
        return lines + failure_lines(cause, "Caused by ")
    return lines + _quoted(failure["stack"])


def _tabled(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    return section(title, table(header, rows) if rows else [])


def _activity(each: Json) -> list[object]:
    named = (each[key] for key in ("seq", "name", "taskQueue", "state", "attempt"))
    failure = shortened(each.get("lastFailure", ""), _MAX_DETAIL)
    return [*named, _when(each.get("startedAt") or each["readyAt"]), each["place"], failure]


def _step(each: Json) -> list[object]:
    target = shortened(each["target"], _MAX_VALUE)
    return [each["seq"], each["kind"], target, each.get("approvalId"), age(each["requestedAt"]), each["place"]]


def describe(run: Json) -> list[str]:
    fields = {
        "ID": run["workflowId"],
        "Atespace": run["atespace"],
        "Run ID": run["runId"],
        "Type": run["workflowType"],
        "Task Queue": run["taskQueue"],
        "Status": _status(run) + (" (asked to cancel)" if run["cancelRequested"] and "closedAt" not in run else ""),
        "Started": _when(run["startedAt"]),
        "Closed": _when(run.get("closedAt")),
        "Cron": run.get("cronSchedule"),
        "Scheduled For": _when(run.get("startAt")),
        "Deadline": _when(run.get("deadline")),
        "Parent": run.get("parentId"),
        "Previous Run": run.get("previousRunId"),
        "Next Run": run.get("nextRunId"),
        "History": f"{run['historyLength']:,} events, {run['historyBytes']:,} bytes",
        "Session": run["sessionId"],
    }
    problems = [line for each in run["problems"] for line in (problem_line(each), *_quoted(each["stack"]))]
    return [
        *labelled({name: value for name, value in fields.items() if value is not None}),
        *section("Problems", problems),
        *section("Failure", failure_lines(run["failure"]) if "failure" in run else []),
        *_tabled(
            "Activities",
            ("SEQ", "NAME", "TASK-QUEUE", "STATE", "ATTEMPT", "FROM", "PLACE", "LAST-FAILURE"),
            [_activity(each) for each in run["activities"]],
        ),
        *_tabled("Timers", ("SEQ", "FIRES"), [(each["seq"], _when(each["firesAt"])) for each in run["timers"]]),
        *_tabled("Steps", ("SEQ", "KIND", "TARGET", "APPROVAL", "AGE", "PLACE"), [*map(_step, run["steps"])]),
    ]


def _pairs(data: Json) -> list[str]:
    pairs = []
    for key, value in data.items():
        if key in ("launch", "request", "failure") and isinstance(value, dict):
            pairs += _pairs(value)
        elif key == "cause" and isinstance(value, dict):
            continue  # The failure's message repeats it.
        elif key in _PAYLOADS or (value and key not in _ONLY_IN_JSON):
            is_word = key not in _PAYLOADS and isinstance(value, str) and re.fullmatch(r"[\w./:-]+", value)
            pairs.append(f"{key}={shortened(value if is_word else as_json_line(value), _MAX_VALUE)}")
    return pairs


def history(events: Sequence[Json]) -> list[str]:
    """Events count from 1, as in the place of a problem."""
    rows = [
        (
            number,
            f"{datetime.fromisoformat(each['time']).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            each["type"],
            each["principal"],
            shortened(" ".join(_pairs(each["data"])), _MAX_DETAIL) or " ",
        )
        for number, each in enumerate(events, 1)
    ]
    return table(("EVENT", "TIME", "TYPE", "BY", "DETAIL"), rows)
