"""Puts a backup into an empty NATS and an empty snapshot store. After a failure both are empty again.

Until its last message is back, a stream has no sources and no bound on its size. Leases are not in a backup.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from typing import Any

from roost_cli.operator.backup import jetstream, tasks
from roost_cli.operator.backup.archive import Blob, Entry, Later, Piece, Purge, StreamBegins, Summary
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.terminal import say
from roost_domain.errors import RoostError, UnavailableError
from roost_platform.bus import Bus
from roost_platform.feed import scan
from roost_platform.settings import Settings
from roost_platform.snapshots import lineage
from roost_platform.snapshots.blobs import Blobs, Stored, patiently
from roost_platform.snapshots.jetstream import JetStreamBlobs
from roost_platform.snapshots.store import s3_blobs
from roost_platform.streams import Stream

_FINISH_SECONDS = 3600
_OWNER = "owner.json"


async def restore(
    bus: Bus, settings: Settings, records: Iterator[tuple[Entry, bytes]], progress: Callable[[str], None]
) -> None:
    if found := await jetstream.stream_names(bus):
        raise OperatorError(
            f"this NATS already has Roost's streams, such as {found[0]}; "
            "restore into a NATS with no data, before any service starts"
        )
    on_s3 = settings.snapshot_store != "jetstream"
    async with AsyncExitStack() as undo, AsyncExitStack() as exits:
        undo.push_async_callback(_undo, lambda: _drop_streams(bus), "the streams in NATS")
        await lineage.begin(bus, secrets.token_hex(16))
        blobs = await _claim_prefix(bus, settings, undo) if on_s3 else await JetStreamBlobs.open(settings, exits)
        streams = _Streams(bus)
        for count, (entry, body) in enumerate(records):
            progress(f"{count} records")
            match entry:
                case Blob(name=name):
                    await patiently(lambda: blobs.put(name, body))  # noqa: B023
                case StreamBegins():
                    await streams.begin(entry)
                case Piece():
                    await streams.add_piece(body)
                case Later():
                    await streams.add_later(entry, body)
                case Purge():
                    await streams.purge(entry)
                case Summary():
                    await streams.finish(entry)
        await tasks.release_all(Stream(bus, "log"))
        undo.pop_all()


async def _claim_prefix(bus: Bus, settings: Settings, undo: AsyncExitStack) -> Blobs:
    blobs = await s3_blobs(bus, settings)
    is_owned = await patiently(lambda: blobs.has(_OWNER))
    listed = await patiently(blobs.list)
    if is_owned or listed:
        raise OperatorError(
            f"the snapshot store {settings.snapshot_store} is not empty; give ROOST_SNAPSHOT_STORE a new prefix. "
            "A restored copy never shares the original's, because each would delete the other's snapshots"
        )

    async def empty() -> None:
        await blobs.delete([*await blobs.list(), Stored(_OWNER, "", 0)])

    undo.push_async_callback(_undo, empty, settings.snapshot_store)
    await patiently(blobs.check)
    return blobs


async def _drop_streams(bus: Bus) -> None:
    for name in await jetstream.stream_names(bus):
        await jetstream.api(bus, f"DELETE.{name}")


async def _undo(work: Callable[[], Any], what: str) -> None:
    try:
        await work()
    except RoostError as error:
        say(f"Warning: could not undo the restore ({error}); empty {what} before you try again")


class _Streams:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._configs: dict[str, dict[str, Any]] = {}
        self._ends: dict[str, int] = {}
        self._name = self._inbox = ""

    async def begin(self, entry: StreamBegins) -> None:
        own = {name: value for name, value in entry.config.items() if name not in ("sources", "placement", "metadata")}
        self._name = own["name"]
        self._configs[self._name] = config = own | {"num_replicas": self._bus.replicas}
        request = {"config": config | {"max_bytes": -1}, "state": entry.state}
        self._inbox = (await jetstream.api(self._bus, f"RESTORE.{self._name}", request))["deliver_subject"]

    async def add_piece(self, body: bytes) -> None:
        if not body:
            await jetstream.ask(self._bus, self._inbox, b"", _FINISH_SECONDS)
            self._ends[self._name] = (await self._replicated(self._name))["state"]["last_seq"]
        elif refusal := (await self._bus.request(self._inbox, body, timeout=jetstream.PATIENCE)).data:
            raise OperatorError(
                f"NATS refused stream {self._name} ({refusal.decode()}); "
                "it needs room, max_payload: 8MB, and a version no older than the one that the backup came from"
            )

    async def add_later(self, entry: Later, body: bytes) -> None:
        if entry.sequence <= self._ends[entry.stream]:  # The snapshot ran past its end.
            return
        await self._skip_to(entry.stream, entry.sequence - 1)
        stream = jetstream.stream(self._bus, entry.stream)
        sequence = await stream.append(entry.subject, body, entry.headers)
        if sequence < entry.sequence:  # Taken for a repeat of a message that had come minutes before it.
            headers = {name: value for name, value in entry.headers.items() if name != "Nats-Msg-Id"}
            sequence = await stream.append(entry.subject, body, headers)
        self._check(entry.stream, sequence)

    async def purge(self, entry: Purge) -> None:
        if entry.stream in self._ends:
            await jetstream.stream(self._bus, entry.stream).purge(entry.subject, entry.before)

    async def finish(self, summary: Summary) -> None:
        for name, end in summary.ends.items():
            await self._skip_to(name, end)
            await jetstream.stream(self._bus, name).purge(self._filler(name))
        for name, config in self._configs.items():
            if config["max_bytes"] > 0:  # A lower bound would drop the oldest messages.
                config["max_bytes"] = max(config["max_bytes"], await jetstream.stream(self._bus, name).size())
            sources = await self._resumed(name, summary.sources.get(name, []))
            await jetstream.api(self._bus, f"UPDATE.{name}", config | {"sources": sources})

    async def _resumed(self, name: str, sources: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """JetStream takes a restored source for a new one, and would copy all of it again."""
        copied = {each["name"]: 0 for each in sources if "external" not in each}

        def hear(subject: str, sequence: int, headers: dict[str, str]) -> None:
            source, at, *_ = headers.get(jetstream.COPIED, "none 0").split()
            if source in copied:
                copied[source] = max(copied[source], int(at))

        if copied:
            await patiently(lambda: scan(jetstream.stream(self._bus, name), ">", hear))
        return [x | {"opt_start_seq": copied[x["name"]] + 1} if x["name"] in copied else x for x in sources]

    def _filler(self, name: str) -> str:
        return str(self._configs[name]["subjects"][0]).replace(">", "filler")

    async def _skip_to(self, name: str, end: int) -> None:
        """Use up the sequences of messages that the backup leaves out."""
        while self._ends[name] < end:
            self._check(name, await jetstream.stream(self._bus, name).append(self._filler(name), b"", {}))

    def _check(self, name: str, sequence: int) -> None:
        self._ends[name] += 1
        if sequence != self._ends[name]:
            raise OperatorError(f"something else writes to {name}; stop every service, and restore again")

    async def _replicated(self, name: str) -> dict[str, Any]:
        deadline = time.monotonic() + _FINISH_SECONDS
        while time.monotonic() < deadline:
            info = await patiently(lambda: jetstream.ask(self._bus, f"$JS.API.STREAM.INFO.{name}", b"", 5))
            if all(each["current"] for each in info.get("cluster", {}).get("replicas", [])):
                return info
            await asyncio.sleep(0.1)
        raise UnavailableError(f"a replica of {name} does not catch up; check the NATS servers")
