"""Makes a backup. Nothing is stopped or locked, so collection and retention go on meanwhile.

The snapshots, which are the bulk, are copied first. Then come the streams, and after each cut the snapshots that are
new. If one of those has been collected by then, its task has moved on, and so does the cut.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from roost_cli.operator.backup import jetstream, keys, purges
from roost_cli.operator.backup.archive import Summary, Writer
from roost_cli.operator.backup.cut import LOG, SECRETS, Streams
from roost_cli.operator.backup.snapshots import Snapshots
from roost_cli.operator.backup.tasks import Tasks
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.terminal import say, step
from roost_platform.bus import Bus
from roost_platform.secrets.sealing import Keyring, SecretSettings
from roost_platform.secrets.shelf import Shelf
from roost_platform.snapshots.blobs import Blobs, patiently
from roost_platform.snapshots.jetstream import JetStreamBlobs
from roost_platform.snapshots.store import s3_blobs
from roost_platform.streams import Stream

_CUTS = 100


async def save(bus: Bus, settings: SecretSettings, writer: Writer, wait: float | None) -> Summary:
    """`wait` is how long the workers have for new snapshots. With None, they are not asked."""
    if LOG not in await jetstream.stream_names(bus):
        raise OperatorError("this NATS holds no Roost data; check ROOST_NATS_URL, or --dir")
    tasks, problems = Tasks(log := Stream(bus, "log")), []
    await patiently(tasks.load)
    if tasks.ahead and wait is not None:
        with step("Taking snapshots of the tasks that are awake") as progress:
            problems += await tasks.save_memory(wait, progress)
    elif tasks.ahead:
        say(f"Tasks that are saved as of their last stored snapshot, if any: {_some(tasks.ahead)}")
    # Not `JetStreamBlobs.open`, which would set the store's size from this command's settings.
    blobs: Blobs = JetStreamBlobs(bus) if settings.snapshot_store == "jetstream" else await s3_blobs(bus, settings)
    snapshots, streams = Snapshots(blobs, settings, writer), Streams(bus, writer)
    with step("Copying") as progress:
        await tasks.advance(await log.last_sequence())
        await snapshots.save(_manifests(tasks), progress)
        async with purges.watching(log) as tombstones:
            time, faults = await _cut(streams, tasks, snapshots, progress)
        purges.save(tombstones, streams.ends[LOG], writer)
    for manifest, fault in faults.items():
        problems += [f"task {owner} is saved without its snapshot: {fault}" for owner in tasks.owners(manifest)]
    shelf = Shelf(bus, Keyring.of(settings))
    samples, unreadable = await keys.sample_secrets(shelf) if SECRETS in streams.ends else ([], [])
    configs = {name: (await jetstream.api(bus, f"INFO.{name}"))["config"] for name in streams.ends}
    summary = Summary(
        time=time,
        ends=streams.ends,
        sources={name: config["sources"] for name, config in configs.items() if config.get("sources")},
        secrets=samples,
        tasks=len(tasks.known),
        snapshots=len(_manifests(tasks) - faults.keys()),
        problems=problems + unreadable,
    )
    writer.add(summary)
    return summary


async def _cut(
    streams: Streams, tasks: Tasks, snapshots: Snapshots, progress: Callable[[str], None]
) -> tuple[datetime, dict[str, str]]:
    """When it was made, and what is wrong with the snapshots that are damaged in the store itself."""
    for _ in range(_CUTS):
        await patiently(lambda: streams.snapshot(progress))
        if await patiently(streams.cut):
            time = datetime.now(UTC)
            await patiently(lambda: tasks.advance(streams.ends[LOG]))
            faults = await snapshots.save(_manifests(tasks), progress)
            if not any([await tasks.have_moved_on(manifest) for manifest in faults]):
                return time, faults
    raise OperatorError(f"Secrets, keys or snapshots changed during each of {_CUTS} tries to end the backup; try again")


def _manifests(tasks: Tasks) -> set[str]:
    return {known.manifest for known in tasks.known.values() if known.manifest}


def _some(names: list[tuple[str, ...]]) -> str:
    return ", ".join("/".join(name) for name in names[:20]) + f" and {len(names) - 20} more" * (len(names) > 20)
