"""Copies snapshots, with the artifacts that they need, from either kind of store. They stay sealed."""

import hashlib
from collections.abc import Callable

from roost_cli.operator.backup.archive import Blob, Writer
from roost_cli.operator.errors import OperatorError
from roost_platform.settings import Settings
from roost_platform.snapshots.blobs import ARTIFACTS, CHUNKS, Blobs, patiently
from roost_platform.snapshots.sealing import UnusableSnapshotError
from roost_platform.snapshots.store import KEY_PURPOSE, NewerSnapshotError, SnapshotStore


class Snapshots:
    def __init__(self, blobs: Blobs, settings: Settings, writer: Writer) -> None:
        self._store = SnapshotStore(blobs, settings.derive_key(KEY_PURPOSE))
        self._writer = writer
        self._whole: set[str] = set()

    async def save(self, manifests: set[str], progress: Callable[[str], None]) -> dict[str, str]:
        """Returns what is wrong with those that it could not save. A second call copies only what is new."""
        faults = {}
        for done, name in enumerate(sorted(manifests - self._whole)):
            progress(f"{done} of {len(manifests)} snapshots")
            try:
                await self._save(name)
            except NewerSnapshotError:
                raise OperatorError(f"{name} comes from a newer Roost; make the backup with that one") from None
            except UnusableSnapshotError as error:
                faults[name] = error.message
        return faults

    async def _save(self, name: str) -> None:
        if name in self._whole:
            return
        blob = await patiently(lambda: self._store.blobs.get(name))
        if blob is None:
            raise UnusableSnapshotError(f"the store lacks {name}; check ROOST_SNAPSHOT_STORE")
        named = [] if name.startswith(CHUNKS) else await self._store.named_by(name, blob)
        if not (name.startswith(ARTIFACTS) or name.endswith(hashlib.sha256(blob).hexdigest())):
            raise UnusableSnapshotError(f"{name} is damaged")
        for each in named:
            await self._save(each)
        self._writer.add(Blob(name=name), blob)
        self._whole.add(name)
