"""How workers and pools are shown. Works on plain JSON, so that reading needs no pydantic."""

from operator import itemgetter

from roost_cli.ax.kind import Kind
from roost_cli.ax.output import Columns, Json, age, labelled, with_age


def _labels(labels: Json) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def _most(pool: Json) -> object:
    return pool["spec"].get("maxWorkers") or max(pool["spec"]["minWorkers"], 1)


def _target(pool: Json) -> str:
    return f"{pool['spec']['targetUtilization']:.0%}"


_WORKER_COLUMNS: Columns = {
    **{name.upper(): itemgetter(name) for name in ("name", "ip", "slots", "used", "frozen", "state")},
    "LABELS": lambda worker: _labels(worker["labels"]),
}
_WIDE_WORKER_COLUMNS: Columns = {
    "HELD": itemgetter("held"),
    "UNSAVED": lambda worker: ",".join(worker["unsaved"]),
}
_POOL_COLUMNS: Columns = {
    "NAME": lambda pool: pool["metadata"]["name"],
    "ATESPACE": lambda pool: pool["metadata"]["atespace"],
    "MIN": lambda pool: pool["spec"]["minWorkers"],
    "MAX": _most,
    "TARGET": _target,
    "WORKERS": lambda pool: pool["status"].get("workers"),
    "WANTED": lambda pool: pool["status"].get("wantedWorkers"),
    "WORKER-LABELS": lambda pool: _labels(pool["spec"]["workerLabels"]),
    "AGE": lambda pool: age(pool["metadata"].get("creationTimestamp")),
}
_WIDE_POOL_COLUMNS: Columns = {
    "ASSIGNED": lambda pool: pool["status"].get("assignedSlots"),
    "WAITING": lambda pool: pool["status"].get("waitingActors"),
}


def _describe_pool(pool: Json) -> list[str]:
    metadata, spec, status = pool["metadata"], pool["spec"], pool["status"]
    fields = {
        "Name": metadata["name"],
        "Atespace": metadata["atespace"],
        "Labels": _labels(metadata["labels"]),
        "Created": with_age(metadata["creationTimestamp"]),
        "Min Workers": spec["minWorkers"],
        "Max Workers": _most(pool),
        "Target": _target(pool),
        "Worker Labels": _labels(spec["workerLabels"]),
        "Workers": status.get("workers"),
        "Wanted Workers": status.get("wantedWorkers"),
        "Assigned Slots": status.get("assignedSlots"),
        "Waiting Actors": status.get("waitingActors"),
        "ID": status["id"],
    }
    return labelled(fields)


WORKER = Kind("worker", "workers", _WORKER_COLUMNS, _WIDE_WORKER_COLUMNS, in_atespace=False)
POOL = Kind(
    "workerpool",
    "workerpools",
    _POOL_COLUMNS,
    _WIDE_POOL_COLUMNS,
    describe=_describe_pool,
    delete=lambda client: client.delete_worker_pool,
    select=lambda client: client.list_worker_pools,
)
