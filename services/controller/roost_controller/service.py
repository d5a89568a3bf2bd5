"""Wires the controller together. Any number of replicas may run."""

from functools import partial

from roost_controller.approvals import start_tending_approvals
from roost_controller.collector import start_collecting
from roost_controller.consumers import follow_tasks
from roost_controller.family import Family
from roost_controller.reconciler import MAX_PLACING, Reconciler
from roost_controller.retention import RetentionSettings, start_retention
from roost_controller.scaling import Scaling, ScalingSettings
from roost_controller.sweep import Sweep
from roost_domain.tasks.evolve import TASK
from roost_platform import shell
from roost_platform.catalog import Catalog
from roost_platform.postgres import open_pool
from roost_platform.quotas.ceilings import Ceilings
from roost_platform.repository import Repository
from roost_platform.tasks.fleet import Fleet, worker_leases
from roost_platform.tasks.lot import Lot
from roost_platform.tasks.output import Output


class ControllerSettings(ScalingSettings, RetentionSettings):
    pass


def main() -> None:
    shell.run("controller", ControllerSettings, _start)


async def _start(service: shell.Service[ControllerSettings]) -> None:
    bus, background = service.bus, service.background
    pool = await open_pool(service.settings)
    service.exits.callback(pool.terminate)
    fleet = Fleet(bus)
    await fleet.start(service.exits)
    await Scaling.start(service, fleet)
    leases = await worker_leases(bus)
    lot = Lot(bus, fleet, background, MAX_PLACING, await Ceilings.start(service))
    tasks, output = Repository(service.log, TASK), await Output.open(bus)
    reconciler = Reconciler(bus, tasks, leases, output, lot, background, Catalog(service.log), Family(tasks))
    await start_tending_approvals(service, pool)
    sweep = Sweep(pool, leases, reconciler)
    await start_collecting(service, pool)
    start_retention(service, pool, service.settings)
    service.exits.push_async_callback(background.close)
    background.every(0.2, partial(follow_tasks, service.log, reconciler.on_commits))
    background.every(1, sweep.watch_leases)
    background.every(1, sweep.run)
