"""Blobs in a JetStream object store, on a connection of their own so that they never delay a lease.

A blob is some pieces on a subject of their own, and then a description that names that subject. Deleting purges both,
so it leaves no tombstone.
"""

import base64
import json
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from nats.js.api import ObjectMeta, ObjectMetaOptions
from nats.js.errors import APIError
from nats.js.object_store import ObjectStore

from roost_domain.errors import UnavailableError
from roost_platform.bus import Bus, reaching_nats
from roost_platform.settings import Settings
from roost_platform.snapshots.blobs import Stored, StoreFullError
from roost_platform.streams import Message, Stream

BUCKET = "roost-snapshots"
_META, _PIECES = f"$O.{BUCKET}.M", f"$O.{BUCKET}.C"
_PIECE_BYTES = 512 * 1024
_UNFINISHED = "pieces/"
_FULL = (10002, 10023, 10047, 10077)


def _meta_subject(name: str) -> str:
    return f"{_META}.{base64.urlsafe_b64encode(name.encode()).decode()}"


class JetStreamBlobs:
    def __init__(self, bus: Bus) -> None:
        self._stream = Stream(bus, "snapshots", name=f"OBJ_{BUCKET}")
        self._bucket = ObjectStore(BUCKET, self._stream.name, bus.jetstream)
        # To read a description, the server loads the megabytes around it. So `list` reads each only once.
        self._described: dict[str, Stored] = {}
        self._read_up_to = 0
        self._created = ""

    @classmethod
    async def open(cls, settings: Settings, exits: AsyncExitStack) -> Self:
        bus = await Bus.connect(settings, "snapshots")
        exits.push_async_callback(bus.close)
        blobs = cls(bus)
        await blobs._stream.ensure(
            subjects=[f"{_META}.>", f"{_PIECES}.>"],
            republish=None,
            allow_rollup_hdrs=True,
            discard="new",
            max_bytes=settings.snapshot_store_bytes,
        )
        await blobs._stream.resize(settings.snapshot_store_bytes)
        return blobs

    async def check(self) -> None:
        """It lies beside the log, so it can be nobody else's."""

    async def put(self, name: str, data: bytes) -> None:
        with reaching_nats():
            try:
                await self._bucket.put(name, data, ObjectMeta(options=ObjectMetaOptions(max_chunk_size=_PIECE_BYTES)))
            except APIError as error:
                if error.err_code not in _FULL:
                    raise
                raise StoreFullError(
                    f"the snapshot store is full ({error.description}); "
                    "delete tasks, or raise ROOST_SNAPSHOT_STORE_BYTES"
                ) from None

    async def get(self, name: str) -> bytes | None:
        # nats-py's own get makes a consumer for each object, and waits for ever if a piece is missing.
        if (meta := await self._meta(name)) is None:
            return None
        subject, after = f"{_PIECES}.{meta['nuid']}", 0
        pieces: list[bytes] = []
        while len(pieces) < meta["chunks"]:
            messages = await self._stream.read(subject, after)
            if not messages:
                if await self._stream.next(subject, after):
                    raise UnavailableError("a replica of the snapshot store lags; try again shortly")
                return None
            pieces += [message.data for message in messages]
            after = messages[-1].sequence
        return b"".join(pieces)

    async def has(self, name: str) -> bool:
        if (meta := await self._meta(name)) is None:
            return False
        counts, _ = await self._stream.count_by_subject(f"{_PIECES}.{meta['nuid']}")
        return bool(sum(counts.values()) == meta["chunks"])

    async def list(self) -> Sequence[Stored]:
        counts, info = await self._stream.count_by_subject(">")
        if info["created"] != self._created or info["state"]["last_seq"] < self._read_up_to:
            self._described, self._read_up_to, self._created = {}, 0, info["created"]
        self._described = {subject: blob for subject, blob in self._described.items() if subject in counts}
        await self._read_new_descriptions()
        for subject in counts.keys() - self._described.keys():
            # Pages shift while others delete, so the last listing may have missed it.
            if subject.startswith(_META) and (message := await self._stream.last(subject)):
                self._note(message)
        claimed = {blob.version for blob in self._described.values()}
        return [*self._described.values()] + [
            Stored(_UNFINISHED + nuid, nuid, count * _PIECE_BYTES)
            for subject, count in counts.items()
            if subject.startswith(_PIECES) and (nuid := subject.rpartition(".")[2]) not in claimed
        ]

    async def delete(self, blobs: Sequence[Stored]) -> None:
        # One at a time, since each purge waits for the disk that the log also needs.
        for blob in blobs:
            found = None if blob.name.startswith(_UNFINISHED) else await self._stream.last(_meta_subject(blob.name))
            if found and json.loads(found.data)["nuid"] == blob.version:
                await self._stream.purge(found.subject, before=found.sequence + 1)
            await self._stream.purge(f"{_PIECES}.{blob.version}")

    async def _meta(self, name: str) -> dict[str, Any] | None:
        found = await self._stream.last(_meta_subject(name))
        meta: dict[str, Any] = json.loads(found.data) if found else {"deleted": True}
        return None if meta.get("deleted") else meta

    async def _read_new_descriptions(self) -> None:
        while messages := await self._stream.read_on(f"{_META}.>", self._read_up_to):
            for message in messages:
                self._note(message)
            self._read_up_to = messages[-1].sequence

    def _note(self, description: Message) -> None:
        meta = json.loads(description.data)
        self._described[description.subject] = Stored(meta["name"], meta["nuid"], meta.get("size", 0))
