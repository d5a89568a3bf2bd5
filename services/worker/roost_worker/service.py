"""Wires the worker together."""

import fcntl
import logging
import os
import resource
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from secrets import token_hex

from roost_domain.approvals import APPROVAL
from roost_domain.errors import RoostError
from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.facts import Holder
from roost_domain.tasks.spec import Limits
from roost_platform import shell, tls
from roost_platform.accounts import Accounts
from roost_platform.artifacts import Artifacts
from roost_platform.background import Background, Nudge, persistently
from roost_platform.catalog import Catalog
from roost_platform.leases import Lease
from roost_platform.repository import Repository
from roost_platform.secrets.reading import Secrets
from roost_platform.settings import read_settings
from roost_platform.snapshots.manifest import Shape
from roost_platform.snapshots.store import SnapshotStore
from roost_platform.streams import SequenceConflictError
from roost_platform.tasks import fleet, tunnel
from roost_platform.tasks.output import Output
from roost_platform.tasks.reach import Reach
from roost_worker.actors import leftovers
from roost_worker.actors.recovery import recover
from roost_worker.actors.slots import Slots
from roost_worker.egress.service import Egress
from roost_worker.egress.wall import Wall
from roost_worker.guests.bundle import ensure_bundle
from roost_worker.host import Host
from roost_worker.images.service import Images
from roost_worker.ingress import Ingress
from roost_worker.metadata.asking import Asker
from roost_worker.metadata.children import Parent, TreeSettings
from roost_worker.models.calls import ModelCalls
from roost_worker.models.purse import Bookkeeper
from roost_worker.models.settings import ModelSettings
from roost_worker.relaying import Relaying
from roost_worker.sandbox.processes import adopt_orphans
from roost_worker.sandbox.spares import Spares
from roost_worker.settings import WorkerSettings
from roost_worker.snapshots.goldens import Goldens
from roost_worker.snapshots.local import LocalSnapshots
from roost_worker.snapshots.service import Snapshots

logger = logging.getLogger(__name__)
Service = shell.Service[WorkerSettings]


def main() -> None:
    if os.geteuid() != 0:
        raise SystemExit("Error: a worker makes namespaces, control groups and mounts, so it must run as root")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    adopt_orphans()
    shell.run("worker", WorkerSettings, _start)


def _occupy(directory: Path, exits: ExitStack) -> str:
    """Lock the worker's directory, and return its id."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = exits.enter_context((directory / "id").open("a+"))
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SystemExit(f"Error: another worker uses {directory}; give each its own ROOST_WORKER_DIR") from None
    if not file.tell():
        print(token_hex(8), end="", file=file, flush=True)
    file.seek(0)
    return file.read()


def _default_shape(artifacts: Artifacts) -> Shape:
    image, runsc = artifacts.named("default-image"), artifacts.named("runsc")
    if not (image and runsc):
        raise SystemExit("Error: the cache lacks runsc or the default image; run `roost install`")
    return Shape(image=image, bundle=ensure_bundle(artifacts), runsc=runsc, limits=Limits())


def _give_up() -> None:
    # Its next start treats the sandboxes as it would after a crash: it saves those that are still its own.
    logger.critical("the lease has been ended, and others may have taken over; exiting")
    os._exit(1)


async def _host(service: Service) -> Host:
    settings, name = service.settings, service.settings.worker_name
    directory = settings.worker_dir.absolute()
    home = _occupy(directory, service.exits.enter_context(ExitStack()))
    artifacts = Artifacts(settings.cache_dir.absolute())
    local = LocalSnapshots(directory / "snapshots", settings.snapshot_cache_bytes, name)
    snapshots = Snapshots(name, local, await SnapshotStore.open(service), artifacts)
    shape = _default_shape(artifacts)
    await snapshots.prepare(shape)
    lease = Lease(await fleet.worker_leases(service.bus), name, home, settings.lease_seconds, _give_up)
    address = service.bus.reachable_at(settings.worker_address or f"@roost-worker-{home}-{lease.session}")
    ip = address.rpartition(":")[0].strip("[]") or "127.0.0.1"
    spares = Spares(leftovers.directory(directory), artifacts, settings.spares)
    secrets, reach = await Secrets.open(service), await Reach.start(service, name)
    models, trees = read_settings(ModelSettings, "models"), read_settings(TreeSettings, "trees")
    output = await Output.open(service.bus)
    return Host(
        settings=settings,
        holder=Holder(name=name, session=lease.session, address=address, ip=ip),
        lease=lease,
        tasks=Repository(service.log, TASK),
        output=output,
        artifacts=artifacts,
        snapshots=snapshots,
        spares=spares,
        goldens=Goldens(local, spares),
        catalog=Catalog(service.log),
        secrets=secrets,
        images=await Images.open(service, artifacts),
        egress=Egress.open(service, secrets, reach, lease),
        attendants=[
            Wall,
            partial(ModelCalls, models, secrets, Bookkeeper(Accounts(service.log), service.background)),
            partial(Asker, Repository(service.log, APPROVAL), reach.tasks),
            partial(Parent, trees, reach, output),
            Relaying(settings, service.exits).attend,
        ],
        default_shape=shape,
        reach=reach,
    )


async def _start(service: Service) -> None:
    host = await _host(service)
    bus, exits, lease = service.bus, service.exits, host.lease
    changed = Nudge()
    slots = Slots(host, changed)
    upkeep = Background()

    async def report() -> None:
        while True:
            await bus.announce(fleet.REPORTS, slots.report().model_dump_json().encode())
            await changed.wait(fleet.REPORT_EVERY)

    async def stop() -> None:
        host.spares.stop_refilling()
        saved = await slots.empty()
        await host.goldens.close()
        await host.spares.close()
        await upkeep.close()
        if not saved:
            logger.error("some actors could not be saved; the next start of this worker tries again")
            return
        with suppress(RoostError, SequenceConflictError):
            await lease.release()

    await persistently(lease.acquire)
    upkeep.every(min(host.settings.lease_seconds / 5, 1), lease.renew)
    await recover(host, slots)
    lease.forget_earlier_sessions()

    listener = await tunnel.serve(Ingress(host, slots).handle, host.holder.address, tls.for_services(host.settings))
    exits.callback(listener.close)
    name = host.holder.name
    await exits.enter_async_context(bus.answering(fleet.claims_subject(name), fleet.ClaimRequest, slots.claim))
    await exits.enter_async_context(bus.answering(fleet.drain_subject(name), fleet.DrainRequest, slots.drain))
    await exits.enter_async_context(bus.answering(fleet.usage_subject(name), fleet.UsageRequest, slots.usage))
    await exits.enter_async_context(bus.listening(fleet.ROLL_CALL, lambda _: changed()))
    deletions = bus.listening(fleet.DELETIONS, lambda message: host.snapshots.forget(message.data.decode()))
    await exits.enter_async_context(deletions)
    exits.push_async_callback(stop)
    slots.open()
    upkeep.spawn(report())
    upkeep.spawn(persistently(partial(host.snapshots.share, host.default_shape)))
    host.spares.start(host.default_shape)
    host.goldens.make(host.default_shape)
    service.readiness.append(lambda: None if lease.valid else "the lease has run out")
