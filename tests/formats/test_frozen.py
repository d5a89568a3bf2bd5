"""What a released Roost stored still opens. Never edit a sample: add one."""

import base64
import dataclasses
import json
import os
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from roost_domain.tasks.evolve import TASK
from roost_domain.tasks.status import render
from roost_domain.tokens import TOKEN
from roost_platform.auth import Tokens
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.leases import Leases
from roost_platform.repository import Repository
from roost_platform.settings import Settings
from roost_platform.snapshots.store import SnapshotStore
from roost_platform.tasks.output import Output, Position
from roost_worker.actors import leftovers
from roost_worker.snapshots.local import LocalSnapshots

SAMPLES = Path(__file__).parent / "samples"
LOGS = sorted(SAMPLES.glob("log-*.jsonl"))


@pytest.fixture
async def service(nats_url):
    settings = Settings(nats_url=nats_url, key="k" * 32, snapshot_store_bytes="64MiB")
    async with AsyncExitStack() as exits:
        bus = await Bus.connect(settings, "test")
        exits.push_async_callback(bus.close)
        yield SimpleNamespace(settings=settings, exits=exits, bus=bus)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def holds(whole, part):
    """Later releases may show more, but nothing else."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return whole == part


def test_every_kind_of_event_has_a_frozen_sample():
    frozen = {
        (each["type"], each["version"]) for log in LOGS for line in lines(log) for each in line["commit"]["events"]
    }
    assert {(fact.__name__, fact.version) for fact in (*TASK.facts, *TOKEN.facts)} <= frozen


@pytest.mark.parametrize("sample", LOGS, ids=lambda path: path.stem)
@pytest.mark.parametrize("saved_states", [True, False], ids=["from saved state", "from events"])
async def test_a_log_gives_the_same_tasks_and_tokens(service, sample, saved_states):
    log = await open_log(service.bus)
    for line in lines(sample):
        await log.append(line["subject"], json.dumps(line["commit"]).encode(), {})
    tasks = Repository(log, TASK if saved_states else dataclasses.replace(TASK, state_version=0))
    expected = json.loads(sample.with_suffix(".expected.json").read_text())
    for task in expected["tasks"]:
        state = (await tasks.load((task["metadata"]["atespace"], task["metadata"]["name"]))).state
        assert holds(render(state).to_json(), task)
    for name, token in expected["tokens"].items():
        assert (await Tokens(log, service.settings).authenticate(token)).name == name


async def stored(service, sample):
    store = await SnapshotStore.open(service)
    blobs = json.loads((SAMPLES / sample).read_text())
    for name, blob in blobs.items():
        await store.blobs.put(name, base64.b64decode(blob))
    return store, await store.manifest(next(name for name in blobs if name.startswith("manifests/")))


async def test_a_snapshot_that_has_a_base_opens(service, tmp_path):
    store, manifest = await stored(service, "snapshot-2.json")
    await store.download(manifest.files, tmp_path)
    assert (manifest.format, {chunk.base for chunk in manifest.chunks}) == (2, {"b" * 64})
    assert (tmp_path / "pages.img").read_bytes() == b"own" + bytes(range(256)) * 1024


async def test_a_snapshot_and_its_artifact_open(service, tmp_path):
    store, manifest = await stored(service, "snapshot-1.json")
    await store.download(manifest.files | {"archive": await store.artifact(manifest.origin.shape.image)}, tmp_path)
    assert (tmp_path / "pages.img").read_bytes() == bytes(4 * 2**20) + b"pages"
    assert (tmp_path / "checkpoint.img").read_bytes() == b"kernel state"
    assert (tmp_path / "archive").read_bytes() == b"an archive"
    assert (manifest.origin.epoch, manifest.origin.run, manifest.origin.shape.limits.memory) == (7, 2, 2**30)


async def test_a_lease_and_output_open(service):
    leases, output = await Leases.open(service.bus, "worker"), await Output.open(service.bus)
    lease = b'{"format":1,"home":"a1","sessions":["b2"],"seconds":15.0}'
    await service.bus.jetstream.publish("roost.leases.worker.worker-0", lease)
    await service.bus.jetstream.publish("roost.output.e5", b"hello\n", headers={"Roost-Position": "v1 7 106 3 56"})
    assert (await leases.is_over("worker-0", "b2"), await leases.is_over("worker-0", "c3")) == (False, True)
    assert await output.position("e5") == Position(epoch=7, offset=106, mark=3, since_mark=56)
    assert [data async for _, data in output.read("e5")] == [b"hello\n"]


def test_what_a_worker_left_on_its_disk_opens(tmp_path):
    (tmp_path / "actor.json").write_text((SAMPLES / "sandbox-mark-1.json").read_text())
    assert leftovers.read_mark(tmp_path).epoch == 7

    directory = tmp_path / "snapshots" / ("d" * 24)
    directory.mkdir(parents=True)
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    (directory / "snapshot.json").write_text((SAMPLES / "local-snapshot-1.json").read_text().replace("BOOT", boot))
    (directory / "pages.img").write_bytes(b"pages")
    os.utime(directory / "pages.img", (1, 1))
    (snapshot,) = LocalSnapshots(directory.parent, 0, "worker-0").scan()
    assert (snapshot.intact, snapshot.origin.name) == (True, "agent")
