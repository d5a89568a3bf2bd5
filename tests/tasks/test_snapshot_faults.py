"""When a snapshot cannot be taken, or cannot be used."""

import os
import shutil
import signal
from pathlib import Path

import pytest

import roost_runner
from roost_platform.artifacts import Artifacts
from roost_platform.settings import default_cache_dir
from roost_worker.guests.bundle import ensure_bundle
from tests.support.snapshots import with_manifest
from tests.support.tasks import counter, forget_local_snapshots, shell_task, wait_for_golden
from tests.support.waiting import eventually

FULL_STORE = {"ROOST_SNAPSHOT_STORE_BYTES": "1MiB"}
# The count lives in the shell, so that it needs nothing but busybox.
SHELL_COUNTER = "mkfifo asked told; exec 3<>asked; n=0; while read _ <&3; do echo $((n += 1)) > told; done"


def refused_suspend(task):
    response = task.stack.api("POST", f"{task.path}/suspend")
    assert response.status == 409, response.text
    assert (task.status["phase"], task.condition()["reason"]) == ("Running", "ActorSuspendFailed")
    return response.json()["detail"]


def test_a_full_store_leaves_the_task_running_and_says_why(file_stack):
    stack = file_stack(env=FULL_STORE)
    task = counter(stack)
    assert task.count() == 1
    assert "ROOST_SNAPSHOT_STORE_BYTES" in refused_suspend(task)
    assert task.count() == 2


def test_a_snapshot_that_the_store_has_not_taken_outlives_the_sandbox_that_woke_from_it(file_stack):
    stack = file_stack(env=FULL_STORE)
    task = counter(stack, idle={"sleepAfter": "2s"})
    assert task.count() == 1
    task.wait(tier="asleep")
    counter(stack, idle={"sleepAfter": "never"})
    assert task.count() == 2
    (sandbox,) = task.sandboxes()
    worker = stack.kill("worker-0", signal.SIGSTOP)
    os.kill(int((sandbox / "pid").read_text()), signal.SIGKILL)
    os.kill(worker, signal.SIGKILL)
    assert task.count() == 2
    assert "last went to sleep" in task.condition("StatePreserved")["message"]


async def flip_a_bit(store, name, manifest):
    blob_name = manifest.chunks[-1].blob
    blob = await store.blobs.get(blob_name)
    await store.blobs.put(blob_name, blob[:-1] + bytes([blob[-1] ^ 1]))
    return blob_name, blob


async def need_another_cpu(store, name, manifest):
    blob = await store.blobs.get(name)
    origin = manifest.origin.model_copy(update={"cpu_features": [*manifest.origin.cpu_features, "avx1024"]})
    await store.blobs.put(
        name, store._sealer.seal(manifest.model_copy(update={"origin": origin}).model_dump_json().encode())
    )
    return name, blob


@pytest.mark.parametrize(("spoil", "reason"), [(flip_a_bit, "damaged"), (need_another_cpu, "avx1024")])
def test_an_unusable_snapshot_is_explained_and_kept_and_not_retried(stack, atespace, spoil, reason):
    task = counter(stack, atespace=atespace)
    assert task.count() == 1
    task.act("suspend")
    name, good = with_manifest(task, spoil)
    forget_local_snapshots(stack)

    for _ in range(2):
        response = stack.request(task.actor)
        assert (response.status, reason in response.json()["detail"]) == (502, True), response.text
    task.wait(phase="Failed", reason="ActorResumeFailed", worker=None)
    assert task.sandboxes() == []
    assert task.event_types().count("ActorFailed") == 1

    with_manifest(task, lambda store, *_: store.blobs.put(name, good))
    task.act("resume")
    assert task.count() == 2


def test_a_sleeper_whose_base_is_only_in_the_store_wakes_and_keeps_it(stack, atespace):
    async def bases(store, name, manifest):
        return {chunk.base for chunk in manifest.chunks} - {None}

    for number in range(10):  # Other tests take the golden snapshot away. Two misses make it again.
        task = counter(stack, f"counter-{number}", atespace=atespace)
        assert task.count() == 1
        task.act("suspend")
        if found := with_manifest(task, bases):
            break
    (base,) = found
    forget_local_snapshots(stack)
    assert task.count() == 2
    task.act("suspend")
    assert with_manifest(task, bases) == {base}


def test_a_damaged_local_copy_is_replaced_from_the_store(stack, atespace):
    task = counter(stack, atespace=atespace)
    assert task.count() == 1
    task.act("suspend")
    for path in stack.dir.glob("workers/*/snapshots/*/pages.img"):
        path.write_bytes(bytes(path.stat().st_size))
    assert task.count() == 2


def test_a_sleeper_wakes_after_the_runner_and_the_image_are_updated(new_stack, tmp_path):
    installed, artifacts = Artifacts(default_cache_dir()), Artifacts(tmp_path / "cache")
    left_out = shutil.ignore_patterns("artifacts", "names", "test-compose")  # Images hold devices that never end.
    shutil.copytree(default_cache_dir(), tmp_path / "cache", ignore=left_out)
    for name in ("runsc", *installed.names("runner-")):
        with artifacts.scratch() as scratch:
            shutil.copy(installed.archive(installed.named(name)), scratch / "archive")
            artifacts.name(name, artifacts.adopt(scratch / "archive"))
    # A small default image, since it is packed, stored and unpacked twice.
    image = tmp_path / "image"
    for name in (".roost", "bin", "dev", "etc", "proc", "sys", "tmp", "workspace"):
        (image / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), image / "bin/sh")
    artifacts.name("default-image", artifacts.add(image))

    def count(task):
        return int(task.sh("until [ -p told ]; do sleep 0.1; done; echo > asked; cat told"))

    stack = new_stack(env={"ROOST_CACHE_DIR": str(tmp_path / "cache")})
    old = shell_task(stack, SHELL_COUNTER, "old")
    assert count(old) == 1
    old_image, old_bundle = artifacts.named("default-image"), ensure_bundle(artifacts)
    stack.down()

    # The old image and runner are gone from this machine, so only the store has them.
    (image / "updated").touch()
    artifacts.name("default-image", artifacts.add(image))
    for digest in (old_image, old_bundle):
        shutil.rmtree(artifacts.tree(digest))
        artifacts.archive(digest).unlink()
    runner = shutil.copytree(Path(roost_runner.__file__).parent, tmp_path / "release/roost_runner")
    (runner / "__init__.py").write_text("UPDATED = True\n")
    stack.settings["PYTHONPATH"] = str(runner.parent)
    stack.up()

    new = shell_task(stack, SHELL_COUNTER, "new").ready()
    look = "ls /updated 2>/dev/null; cat $(find /.roost -type f | sort) | md5sum"
    assert count(old) == 2
    assert new.sh(look).startswith("/updated") and not old.sh(look).startswith("/updated")
    assert new.sh(look).split()[-2] != old.sh(look).split()[-2]


def holdings(stack):
    """What the worker has, apart from its own process."""
    pid, directory = stack.pid("worker-0"), stack.dir / "workers/worker-0"
    descriptors = [os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return {
        "children": sum(len(path.read_text().split()) for path in Path(f"/proc/{pid}/task").glob("*/children")),
        "namespaces": len({each for each in descriptors if each.startswith("net:")}),
        "descriptors": len(descriptors),
        "loop devices": sum(
            str(directory) in path.read_text() for path in Path("/sys/block").glob("loop*/loop/backing_file")
        ),
        "files": {path for path in directory.rglob("*") if path.is_file()},
    }


@pytest.fixture(scope="module")
def failing_mount(tmp_path_factory):
    """A `mount` for the launcher, which fails if its arguments hold what the file `fail` says. It notes who called."""
    directory = tmp_path_factory.mktemp("mount")
    (directory / "mount").write_text(
        f'#!/bin/sh\nbasename "$PWD" >> {directory}/sandboxes\n'
        f'case "$*" in *"$(cat {directory}/fail)"*) echo refused >&2; exit 1;; esac\n'
        f'exec {shutil.which("mount")} "$@"\n'
    )
    (directory / "mount").chmod(0o755)
    (directory / "fail").write_text("nothing")
    return directory


@pytest.fixture
def quiet_stack(file_stack, failing_mount):
    """Its worker makes no sandbox and no snapshot unasked."""
    stack = file_stack(env={"ROOST_SPARES": "0", "PATH": f"{failing_mount}:{os.environ['PATH']}"})
    wait_for_golden(stack)
    eventually(lambda: not list(stack.dir.glob("workers/*/sandboxes/*")))
    return stack


def test_twenty_failed_starts_leave_nothing_behind(quiet_stack, failing_mount):
    stack, fail = quiet_stack, failing_mount / "fail"
    counter(stack, "warm-up").ready().delete()
    before = holdings(stack)
    assert before["children"] == 0

    # The first fails before the sandbox exists, the second after.
    for failing in ("disk.img", "/proc/sys/net"):
        fail.write_text(failing)
        tasks = [counter(stack, f"doomed-{number}") for number in range(4)]
        for task in tasks:
            task.wait(phase="Failed", reason="ActorCreationFailed")
            assert "refused" in task.condition()["message"]
            assert task.event_types().count("ActorFailed") == 3
        for task in tasks:
            task.delete()

    def back_where_it_began():
        now = holdings(stack)
        return all(now[key] <= before[key] for key in now)  # A golden snapshot that failed to start is dropped.

    eventually(back_where_it_began)
    made = set((failing_mount / "sandboxes").read_text().split())
    assert len(made) > 20 and all(name.startswith("roost-") for name in made)
    assert not made & {path.name for path in Path("/sys/fs/cgroup").glob("**/roost-*")}
    fail.write_text("nothing")
    assert [counter(stack, name).count() for name in "abcd"] == [1, 1, 1, 1]


def test_a_disk_that_fills_during_the_checkpoint_leaves_the_task_running(quiet_stack):
    task = counter(quiet_stack)
    assert task.count() == 1
    # There is room by the byte, so the worker begins, but only for the directory and one of its files.
    with quiet_stack.small_snapshot_disk("worker-0", "size=256m,nr_inodes=3") as disk:
        assert "no space left" in refused_suspend(task).lower()
        assert (task.count(), list(disk.iterdir())) == (2, [])


def test_a_full_disk_leaves_the_task_running_and_says_why(quiet_stack):
    task = counter(quiet_stack)
    assert task.count() == 1
    with quiet_stack.small_snapshot_disk("worker-0"):
        assert "disk of worker-0 is full" in refused_suspend(task)
        assert task.count() == 2
    assert task.act("suspend")["phase"] == "Suspended"
    assert task.count() == 3
