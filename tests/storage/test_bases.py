"""Which of a worker's snapshots get a base."""

import os

import pytest

from roost_platform.artifacts import Artifacts
from roost_worker.snapshots.goldens import BASE, golden_id
from roost_worker.snapshots.local import LocalSnapshots
from roost_worker.snapshots.service import Snapshots
from tests.storage.samples import digest, origin


@pytest.mark.parametrize(
    ("golden_name", "golden_bytes", "gets_one"),
    [("ours", 2**18, True), ("another", 2**18, False), ("ours", 13 * 2**20, False)],
    ids=["its own golden", "a golden made since", "a golden that is too big"],
)
async def test_a_snapshot_is_stored_with_or_without_a_base(open_store, tmp_path, golden_name, golden_bytes, gets_one):
    store, artifacts, local = await open_store(), Artifacts(tmp_path), LocalSnapshots(tmp_path / "local", 2**30, "w")
    local.scan()
    shape, memory = origin().shape, os.urandom(2**18)
    with artifacts.scratch():
        for each in shape.artifacts:
            artifacts.archive(each).write_bytes(b"an archive")
    golden = origin().model_copy(update={"id": golden_id(shape), "task_id": "", "notes": {BASE: digest(golden_name)}})
    own = origin().model_copy(update={"notes": {BASE: digest("ours")}})
    for each, content in (golden, memory.ljust(golden_bytes)), (own, memory):
        with local.writing(each, len(content)) as directory:
            (directory / "pages.img").write_bytes(content)

    snapshots = Snapshots("w", local, store, artifacts)
    assert digest("ours") in snapshots.artifacts_in_use([])
    stored = await snapshots.upload(local.get(own.id), None)
    assert (stored.size < len(memory) / 100) == gets_one
    await (await open_store()).download((await store.manifest(stored.manifest)).files, tmp_path)
    assert (tmp_path / "pages.img").read_bytes() == memory

    with snapshots.uploading():
        assert (await snapshots.upload(local.get(own.id), None)).size > len(memory)
