"""Which worker should take an actor."""

from collections.abc import Iterable

from roost_domain.events import Record
from roost_domain.tasks.facts import Holder
from roost_domain.tasks.spec import TaskSpec
from roost_domain.tasks.state import TaskState


def requested(spec: TaskSpec) -> tuple[int, int]:
    """Millicores and memory."""
    return (spec.resources.requested_millicores, spec.resources.requested_memory) if spec.resources else (0, 0)


class Share(Record):
    """The slots that an atespace has on a worker."""

    used: int = 0
    """Until a sandbox is really gone."""
    idle: int = 0
    """Of those, the ones whose actor could be evicted."""
    leaving: int = 0
    """And those whose actor has been."""


class WorkerReport(Record):
    """What a worker says of itself whenever that changes."""

    holder: Holder
    serial: int
    """Rises with each report of one session."""
    labels: dict[str, str] = {}
    cpu: str
    slots: int
    used: int
    """Slots that are assigned."""
    frozen: int = 0
    held: int = 0
    """Actors that are its own, with a slot or with a snapshot that the store lacks."""
    room: int
    """How many actors it could take now: its empty slots, and the idle actors that it would evict."""
    longest_idle: float = 0
    free_millicores: int
    """Like the memory, this counts what eviction would free."""
    free_memory: int
    draining: bool = False
    unsaved: list[str] = []
    """Actors that it should let go of, and cannot save."""
    artifacts: list[str] = []
    uploading_seconds: float = 0
    """The age of its oldest upload in progress."""
    shares: dict[str, Share] = {}
    """By atespace."""

    @property
    def name(self) -> str:
        return self.holder.name

    def selected_by(self, spec: TaskSpec) -> bool:
        return spec.worker_selector.items() <= self.labels.items()

    def fits(self, spec: TaskSpec) -> bool:
        millicores, memory = requested(spec)
        return millicores <= self.free_millicores and memory <= self.free_memory


def eligible(state: TaskState, workers: Iterable[WorkerReport]) -> list[WorkerReport]:
    """The workers that may take this actor, whether or not they have room now."""
    if state.holder:  # Only it has the latest snapshot.
        return [each for each in workers if each.name == state.holder.name]
    selected = [each for each in workers if each.selected_by(state.spec)]
    # Another CPU may still have every feature; if not, that worker says which it lacks.
    same_cpu = [each for each in selected if state.snapshot and each.cpu == state.snapshot.cpu and not each.draining]
    return same_cpu or selected


def choose(state: TaskState, workers: Iterable[WorkerReport]) -> WorkerReport | None:
    """Of those with room: one with an empty slot, the one that took the snapshot, the least used, the longest idle."""
    took_snapshot = state.snapshot.worker if state.snapshot else None

    def rank(worker: WorkerReport) -> tuple[bool, bool, float, float, str]:
        load = worker.used / worker.slots
        return load >= 1, worker.name != took_snapshot, load, -worker.longest_idle, worker.name

    able = (each for each in eligible(state, workers) if each.room > 0 and each.fits(state.spec))
    return min(able, key=rank, default=None)


def share_of(atespace: str, workers: Iterable[WorkerReport]) -> Share:
    shares = [each.shares[atespace] for each in workers if atespace in each.shares]
    return Share(
        used=sum(each.used for each in shares),
        idle=sum(each.idle for each in shares),
        leaving=sum(each.leaving for each in shares),
    )


def can_have_slot(share: Share, quota: int) -> bool:
    """Whether an atespace has room within its quota, or can make some among its own idle actors."""
    return share.used - share.idle - share.leaving < quota


def make_room(atespace: str, quota: int, waiting: int, workers: list[WorkerReport]) -> tuple[WorkerReport, int] | None:
    """A worker that should evict one more of the atespace's actors, and how many of them it is then to keep."""
    share = share_of(atespace, workers)
    if not (share.idle and can_have_slot(share, quota) and share.used - share.leaving + waiting > quota):
        return None
    worker = max(workers, key=lambda each: share_of(atespace, [each]).idle)
    there = worker.shares[atespace]
    return worker, there.used - there.leaving - 1


def why_held_back(atespace: str, quota: int) -> str:
    return (
        f"atespace {atespace} is at its quota of {quota} slot{'s' * (quota != 1)}; "
        "suspend one of its tasks, or ask an admin to raise the quota"
    )


def why_unplaced(state: TaskState, workers: list[WorkerReport]) -> str:
    if not workers:
        return "no worker is running; `roost doctor` says what a worker needs"
    candidates = eligible(state, workers)
    if not candidates and state.holder:
        return f"worker {state.holder.name} has its latest snapshot and does not answer"
    if not candidates:
        return "no worker has the labels in spec.workerSelector"
    if all(each.draining for each in candidates):
        return "every worker that could take it is drained; `roost drain WORKER --undo` brings one back"
    if not any(each.fits(state.spec) for each in candidates):
        return "no worker has enough CPU and memory left for spec.resources.requests"
    return "every slot is busy with work; suspend a task, or add slots or workers"
