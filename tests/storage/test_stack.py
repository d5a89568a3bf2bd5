"""A whole stack on S3."""

import asyncio

from tests.storage.samples import names
from tests.support.snapshots import opened, with_manifest
from tests.support.tasks import counter, forget_local_snapshots
from tests.support.waiting import eventually


def stored(stack):
    async def look():
        async with opened(stack) as (_, store):
            return await names(store)

    return asyncio.run(look())


def suspend(task):
    async def blobs(store, name, manifest):
        return {name, *(chunk.blob for chunk in manifest.chunks)}

    task.act("suspend")
    return with_manifest(task, blobs)


def test_a_task_sleeps_in_s3_and_its_old_snapshots_are_collected(s3_url, seaweed, new_stack):
    stack = new_stack(env={"ROOST_SNAPSHOT_STORE": s3_url, "ROOST_SNAPSHOT_GRACE_SECONDS": "2"})
    task = counter(stack)
    assert task.count() == 1
    first = suspend(task)
    assert first <= stored(stack)
    assert task.count() == 2
    second = suspend(task)
    eventually(lambda: not stored(stack) & (first - second))
    forget_local_snapshots(stack)
    assert task.count() == 3

    task.delete()
    eventually(lambda: not stored(stack) & second)
    assert len([name for name in stored(stack) if name.startswith("artifacts/")]) in (3, 4)  # With the base.
    metrics = stack.metrics("controller")
    assert metrics["roost_snapshot_collected_bytes_total"] > 0 < metrics["roost_snapshot_stored_bytes"]
    logs = "".join(path.read_text() for path in stack.dir.glob("logs/*"))
    assert seaweed.env["AWS_ACCESS_KEY_ID"] not in logs and seaweed.env["AWS_SECRET_ACCESS_KEY"] not in logs
