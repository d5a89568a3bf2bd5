"""Sees a local snapshot into the store and the log. The actor may be woken here meanwhile, in a new epoch."""

import logging
from contextlib import suppress

from roost_domain.errors import RoostError
from roost_domain.tasks import reports
from roost_domain.tasks.facts import SnapshotRef
from roost_domain.tasks.reports import FencedError
from roost_worker.actors.tenure import Tenure
from roost_worker.host import Host
from roost_worker.snapshots.local import LocalSnapshot

logger = logging.getLogger(__name__)


async def hand_over(host: Host, tenure: Tenure, snapshot: LocalSnapshot, stored: SnapshotRef | None) -> bool:
    """`stored` is given if it has been uploaded already. False if the store would not take it, for now."""
    async with host.snapshots.lock(tenure.state.id):
        try:
            if not await _attempt(host, tenure, snapshot, stored):
                return False
        except FencedError:
            logger.info("snapshot %s is no longer needed", snapshot.origin.id)
    if not snapshot.stored:
        host.snapshots.local.drop(snapshot)
    return True


async def _attempt(host: Host, tenure: Tenure, snapshot: LocalSnapshot, stored: SnapshotRef | None) -> bool:
    await tenure.refresh(or_since=True)
    state = tenure.state
    if state.local_snapshot != snapshot.origin.id:
        return True  # There is a newer one.
    if state.terminating or not (stored or snapshot.intact):
        gone = f"its snapshot is gone from {host.holder.name}'s disk"
        await tenure.report(reports.Discarded(snapshot.origin.id, gone))
        return tenure.state.stage != "starting"  # If that start fails, it falls back to this snapshot.
    try:
        stored = stored or await host.snapshots.upload(snapshot, state.snapshot)
    except (RoostError, OSError) as error:
        logger.error("could not store the snapshot: %s", error)
        # A wake during the upload ends this epoch, and the snapshot is still needed.
        with suppress(FencedError):
            await tenure.report(reports.CannotSuspend(f"the snapshot could not be stored: {error}"))
        return False
    await tenure.report(reports.Stored(stored))
    host.snapshots.committed(snapshot)
    return True
