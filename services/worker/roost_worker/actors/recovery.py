"""What a worker does about the sandboxes and snapshots that its earlier process left.

Those sandboxes lost their network when that process died. Each that the log still gives to this worker is
snapshotted and released, and then wakes like any other. The rest are destroyed.
"""

import logging
from functools import partial
from pathlib import Path

from roost_domain.tasks import reports
from roost_domain.tasks.reports import FencedError
from roost_domain.tasks.state import TaskState
from roost_platform.background import persistently
from roost_platform.repository import Head
from roost_worker.actors import leftovers
from roost_worker.actors.slots import Slots
from roost_worker.actors.tenure import Tenure
from roost_worker.host import Host
from roost_worker.sandbox.runsc import Sandbox, remove
from roost_worker.snapshots.local import LocalSnapshot

logger = logging.getLogger(__name__)


async def recover(host: Host, slots: Slots) -> None:
    """Adopts what can be saved. The rest is for the controller, once the earlier sessions are off the lease."""
    snapshots = host.snapshots.local.scan()
    for directory in leftovers.find(host.settings.worker_dir):
        try:
            if not await _sandbox(host, slots, directory):
                await remove(directory)
        except Exception:
            logger.exception("cannot deal with %s", directory)
    for snapshot in snapshots:
        try:
            await _snapshot(host, slots, snapshot)
        except FencedError:
            host.snapshots.local.drop(snapshot)


async def _load(host: Host, atespace: str, name: str) -> Head[TaskState]:
    return await persistently(partial(host.tasks.load, (atespace, name)))


def _is_ours(host: Host, state: TaskState, task_id: str) -> bool:
    return state.id == task_id and state.holder is not None and state.holder.name == host.holder.name


async def _adopt(host: Host, head: Head[TaskState]) -> Tenure:
    tenure = host.tenure(head)
    await tenure.report(reports.Adopted(host.holder))
    return tenure


async def _sandbox(host: Host, slots: Slots, directory: Path) -> bool:
    if (mark := leftovers.read_mark(directory)) is None:
        return False
    head = await _load(host, mark.atespace, mark.name)
    state = head.state
    # One that was still starting has taken no request, so there is nothing in it to keep.
    if not (state and _is_ours(host, state, mark.task_id) and state.epoch == mark.epoch and state.is_live):
        return False
    await host.snapshots.prepare(mark.shape)
    if (sandbox := Sandbox.find(directory, mark.shape, host.artifacts)) is None:
        return False
    try:
        slots.inherit(await _adopt(host, head), sandbox)
    except FencedError:
        return False
    return True


async def _snapshot(host: Host, slots: Slots, snapshot: LocalSnapshot) -> None:
    origin = snapshot.origin
    if not origin.task_id:  # A golden one.
        snapshot.stored = True
        return
    head = await _load(host, origin.atespace, origin.name)
    state = head.state
    if state and state.snapshot and state.snapshot.id == origin.id:
        snapshot.stored = True
    elif state and _is_ours(host, state, origin.task_id) and state.local_snapshot == origin.id:
        tenure = await _adopt(host, head)
        await tenure.report(reports.Unstarted())
        if state.is_live and slots.find(state.id, state.epoch) is None:
            await tenure.report(reports.Lost(f"the sandbox ended while {host.holder.name} was down"))
        slots.inherit_snapshot(tenure, snapshot)
    else:
        host.snapshots.local.drop(snapshot)
