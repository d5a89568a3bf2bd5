"""Snapshots and artifacts, as records that list their chunks.

`chunks/<hash>` and `manifests/<hash>` are named by the hash of their sealed bytes. Sealing is random, so no upload
ever lands on a name that is being collected. `artifacts/<digest>` lists the chunks of an archive, or of a base.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

from pydantic import SecretStr, ValidationError

from roost_domain.errors import RoostError
from roost_domain.events import Record
from roost_platform.background import persistently
from roost_platform.bus import Bus
from roost_platform.settings import Settings
from roost_platform.shell import C, Service
from roost_platform.snapshots import lineage
from roost_platform.snapshots.blobs import ARTIFACTS, MANIFESTS, Blobs, patiently
from roost_platform.snapshots.compression import Base
from roost_platform.snapshots.jetstream import JetStreamBlobs
from roost_platform.snapshots.manifest import File, Manifest, Origin
from roost_platform.snapshots.sealing import Sealer, UnusableSnapshotError
from roost_platform.snapshots.transfers import Transfers, sha256

R = TypeVar("R", bound=Record)
KEY_PURPOSE = "snapshots"
_PATIENCE_AT_START = 5
_BASES_KEPT = 8
"""In memory, at about 10 MB each."""


class NewerSnapshotError(UnusableSnapshotError):
    pass


async def _open_blobs(service: Service[C]) -> Blobs:
    if service.settings.snapshot_store == "jetstream":
        return await JetStreamBlobs.open(service.settings, service.exits)
    return await s3_blobs(service.bus, service.settings)


async def s3_blobs(bus: Bus, settings: Settings) -> Blobs:
    # Imported here, because it costs each service several MB.
    from roost_platform.snapshots.s3 import S3Blobs

    # A prefix knows its owner by the key, and a restored copy must not pass for its original.
    owner = settings.key.get_secret_value() + await persistently(lambda: lineage.read(bus))
    return S3Blobs(settings.model_copy(update={"key": SecretStr(owner)}))


class SnapshotStore:
    def __init__(self, blobs: Blobs, key: bytes) -> None:
        self.blobs = blobs
        self._sealer = Sealer(key)
        self._transfers = Transfers(blobs, self._sealer)
        self._bases: OrderedDict[str, Base] = OrderedDict()
        self._loading_a_base = asyncio.Lock()

    @classmethod
    async def open(cls, service: Service[C], *, check: bool = True) -> Self:
        """Ends the process, with the reason, if the store cannot be used."""
        try:
            blobs = await _open_blobs(service)
            if check:
                await patiently(blobs.check, _PATIENCE_AT_START)
        except RoostError as error:
            raise SystemExit(f"Error: {error}") from None
        return cls(blobs, service.settings.derive_key(KEY_PURPOSE))

    async def upload(
        self, origin: Origin, files: Iterable[Path], previous: Manifest | None, base: Base | None = None
    ) -> tuple[str, Manifest]:
        """Returns the manifest's name. `base`, and `previous`, whose chunks are reused, must stay referenced."""
        earlier = previous.chunks if previous else []
        stored = {path.name: await self._transfers.upload(path, earlier, base) for path in files}
        manifest = Manifest(origin=origin, files=stored)
        blob = self._sealer.seal(manifest.as_bytes())
        name = MANIFESTS + sha256(blob)
        await patiently(lambda: self.blobs.put(name, blob))
        return name, manifest

    async def manifest(self, name: str) -> Manifest:
        return self._open(name, await self._transfers.blob(name), Manifest)

    async def download(self, files: Mapping[str, File], directory: Path) -> None:
        for name, file in files.items():
            bases = {base: await self.base(base) for base in {chunk.base for chunk in file.chunks} if base}
            await self._transfers.download(file, directory / Path(name).name, bases)

    async def has_artifact(self, digest: str) -> bool:
        """All of it."""
        with suppress(UnusableSnapshotError):
            return all([await self._transfers.has(chunk) for chunk in (await self.artifact(digest)).chunks])
        return False

    async def upload_artifact(self, digest: str, archive: Path) -> None:
        """Does nothing if the store has all of it."""
        if not await self.has_artifact(digest):
            blob = self._sealer.seal((await self._transfers.upload(archive)).as_bytes())
            await patiently(lambda: self.blobs.put(ARTIFACTS + digest, blob))

    async def artifact(self, digest: str) -> File:
        name = ARTIFACTS + digest
        return self._open(name, await self._transfers.blob(name), File)

    async def base(self, name: str) -> Base:
        """That artifact, ready to compress against."""
        if name not in self._bases:
            async with self._loading_a_base:
                if name not in self._bases:
                    parts = [await self._transfers.read(chunk) for chunk in (await self.artifact(name)).chunks]
                    self._bases[name] = await asyncio.to_thread(Base, name, b"".join(parts))
                    if len(self._bases) > _BASES_KEPT:
                        self._bases.popitem(last=False)
        self._bases.move_to_end(name)
        return self._bases[name]

    async def named_by(self, name: str, blob: bytes | None = None) -> list[str]:
        """The blobs that a manifest or an artifact's index refers to. Without its `blob`, tries once to fetch that."""
        blob = blob or await self._transfers.blob(name, patience=0)
        if name.startswith(ARTIFACTS):
            return [chunk.blob for chunk in self._open(name, blob, File).chunks]
        manifest = self._open(name, blob, Manifest)
        return sorted({chunk.blob for chunk in manifest.chunks} | {ARTIFACTS + each for each in manifest.artifacts})

    def _open(self, name: str, blob: bytes, kind: type[R]) -> R:
        try:
            return kind.model_validate_json(self._sealer.unseal(blob, name))
        except ValidationError:
            raise NewerSnapshotError(f"{name} comes from a newer Roost; upgrade this service") from None
