"""Moves files into sealed chunks and back, a few chunks at a time.

A big file goes up one chunk at a time, and gives way to downloads and small uploads, for which somebody is waiting.
"""

import asyncio
import hashlib
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from roost_platform.background import cancel
from roost_platform.snapshots.blobs import CHUNKS, PATIENCE_SECONDS, Blobs, patiently
from roost_platform.snapshots.compression import Base
from roost_platform.snapshots.manifest import CHUNK_BYTES, Chunk, File
from roost_platform.snapshots.sealing import Sealer, UnusableSnapshotError

_LANES = 2
_BIG_BYTES = 64 * 2**20
_GIVE_WAY_SECONDS = 0.5
_BASED_CHUNKS, _SCRAP_BYTES = 4, 2**16
"""A base is slow. It helps with the start of a guest's memory, where the runner's is, and not with scraps."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


async def _in_lanes(count: int, work: Callable[[int], Awaitable[None]], width: int = _LANES) -> None:
    numbers = iter(range(count))

    async def lane() -> None:
        for number in numbers:
            await work(number)

    lanes = [asyncio.create_task(lane()) for _ in range(width)]
    try:
        await asyncio.gather(*lanes)
    finally:
        await cancel(*lanes)


class _RightOfWay:
    def __init__(self) -> None:
        self._holders = 0
        self._clear = asyncio.Event()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._holders += 1
        self._clear.clear()
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self._clear.set()

    async def give(self) -> None:
        """For a bounded time, so that steady traffic cannot stop a big upload."""
        if self._holders:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._clear.wait(), _GIVE_WAY_SECONDS)


class Transfers:
    def __init__(self, blobs: Blobs, sealer: Sealer) -> None:
        self._blobs = blobs
        self._sealer = sealer
        # Uploads can wait, so they yield the CPU to wakes. On Linux, niceness belongs to the thread.
        self._packers = ThreadPoolExecutor(_LANES, "pack", os.nice, (10,))
        self._unpackers = ThreadPoolExecutor(_LANES, "unpack")
        self._way = _RightOfWay()

    async def has(self, chunk: Chunk) -> bool:
        return await patiently(lambda: self._blobs.has(chunk.blob))

    async def blob(self, name: str, patience: float = PATIENCE_SECONDS) -> bytes:
        blob = await patiently(lambda: self._blobs.get(name), patience)
        if blob is None:
            raise UnusableSnapshotError(
                f"the snapshot is damaged: the store lacks {name}; if ROOST_SNAPSHOT_STORE has changed, set it back"
            )
        return blob

    async def upload(self, path: Path, earlier: Iterable[Chunk] = (), base: Base | None = None) -> File:
        """Those of the `earlier` chunks that the store still has are not sent again."""
        known = {chunk.sha256: chunk for chunk in earlier if chunk.base in (None, base and base.name)}
        present: set[str] = set()
        chunks: dict[int, Chunk] = {}
        size = path.stat().st_size

        def pack(number: int, reuse: bool) -> tuple[Chunk, bytes | None]:
            with path.open("rb") as file:
                data = os.pread(file.fileno(), CHUNK_BYTES, number * CHUNK_BYTES)
            digest = sha256(data)
            if reuse and digest in known:
                return known[digest], None
            against = base if number < _BASED_CHUNKS and size > _SCRAP_BYTES else None
            blob, name = self._sealer.seal(data, against), against.name if against else None
            return Chunk(sha256=digest, blob=CHUNKS + sha256(blob), stored=len(blob), base=name), blob

        async def put(number: int) -> None:
            run = asyncio.get_running_loop().run_in_executor
            chunk, blob = await run(self._packers, pack, number, True)
            if blob is None and chunk.blob not in present and not await self.has(chunk):
                chunk, blob = await run(self._packers, pack, number, False)
            if blob is not None:
                await patiently(lambda: self._blobs.put(chunk.blob, blob))
            present.add(chunk.blob)
            chunks[number] = known[chunk.sha256] = chunk

        async def put_in_turn(number: int) -> None:
            await self._way.give()
            await put(number)

        count = -(-size // CHUNK_BYTES)
        if size > _BIG_BYTES:
            await _in_lanes(count, put_in_turn, width=1)
        else:
            with self._way.held():
                await _in_lanes(count, put)
        return File(size=size, chunks=[chunks[number] for number in sorted(chunks)])

    async def read(self, chunk: Chunk, base: Base | None = None) -> bytes:
        def unpack(blob: bytes) -> bytes:
            data = self._sealer.unseal(blob, chunk.blob, base)
            if sha256(data) != chunk.sha256:
                raise UnusableSnapshotError(f"the snapshot is damaged: {chunk.blob} holds other bytes")
            return data

        return await asyncio.get_running_loop().run_in_executor(self._unpackers, unpack, await self.blob(chunk.blob))

    async def download(self, file: File, path: Path, bases: Mapping[str, Base]) -> None:
        def write(number: int, data: bytes) -> None:
            with path.open("r+b") as out:
                out.seek(number * CHUNK_BYTES)
                out.write(data)

        async def get(number: int) -> None:
            chunk = file.chunks[number]
            data = await self.read(chunk, bases[chunk.base] if chunk.base else None)
            await asyncio.get_running_loop().run_in_executor(self._unpackers, write, number, data)

        path.touch()
        with self._way.held():
            await _in_lanes(len(file.chunks), get)
