"""A whole stack, backed up while it runs, and brought back as if on another machine after an upgrade."""

import asyncio
import json
import shutil
import subprocess
from contextlib import ExitStack

from roost.client import Client
from roost_cli.operator.backup.jetstream import Tail
from roost_cli.operator.machine.programs import NATS, RUNSC
from roost_domain.relay.identity import public_pem
from roost_platform.artifacts import Artifacts
from roost_platform.settings import default_cache_dir
from tests.config.test_at_rest import PATH, stored
from tests.relay.hands import new_key
from tests.relay.world import World, seat_of
from tests.support.snapshots import opened
from tests.support.stack import BIN
from tests.support.tasks import TaskHandle, counter
from tests.support.waiting import eventually, until
from tests.workflows.stack_programs import Ask, Waiter
from tests.workflows.stack_rig import Rig

CANARY = "canary-51f0a7c3"


def another_cache(cache):
    """With none of this machine's artifacts: its runsc has other bytes, and its default image is empty."""
    (cache / "programs").mkdir(parents=True)
    NATS.cached(cache).symlink_to(NATS.find(default_cache_dir()))
    shutil.copy(RUNSC.find(default_cache_dir()), RUNSC.cached(cache))
    with RUNSC.cached(cache).open("ab") as runsc:
        runsc.write(b"another build")
    (cache / "empty").mkdir()
    Artifacts(cache).name("default-image", Artifacts(cache).add(cache / "empty"))
    return str(cache)


def verified(history, root, directory):
    (directory / "history.json").write_text(json.dumps(history.model_dump(mode="json")))
    (directory / "root.pem").write_text(root)
    command = [BIN / "relay-cli", "contract", "verify", "history.json", "--root", "root.pem"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120).stdout


async def test_tasks_workflows_contracts_and_secrets_come_back(new_stack, tmp_path, file):
    old = new_stack(env={"ROOST_SECRET_KEYS": "s" * 32})
    secret = {"metadata": {"name": "keys"}, "stringData": {"a": CANARY}}
    assert old.api("PUT", PATH, secret).status == 201
    sleeper, awake = counter(old, "sleeper"), counter(old, "awake")
    assert [sleeper.count(), sleeper.count(), awake.count()] == [1, 2, 1]
    sleeper.act("suspend")
    source_key, sink_key = new_key(), new_key()
    async with await Client.connect(old.server, old.token) as client, World(old, "default") as world:
        with ExitStack() as exits:
            rig = Rig(old, client, tmp_path, exits)
            rig.worker()
            await rig.start(Waiter, 2, id="waiter")
            await rig.start(Ask, 3600, id="asker")
            approval = eventually(lambda: rig.events("asker", "StepBegun"))[0]["data"]["value"]

        async def stall(message):
            if message.data["n"] == 2:
                await asyncio.Event().wait()

        sink = world.sink(key=sink_key, handler=stall)
        pipe = await world.piped(world.source(source_key), sink)
        for n in (1, 2):
            await pipe.send({"n": n})
        await until(lambda: sink.got)
        root = public_pem(await world.client.root_key())
        made = await asyncio.to_thread(old.roost, "backup", file)
        assert "with 2 tasks and 2 snapshots" in made.stdout and f"{file}.keys" in made.stderr
        assert awake.count() == 2
    old.down()
    assert not any(each.encode() in file.read_bytes() for each in (old.service_env["ROOST_KEY"], "sleeper"))

    new = new_stack(start=False, env={"ROOST_CACHE_DIR": another_cache(tmp_path / "cache")})
    new.roost("restore", file)
    new.up()
    assert new.token == old.token
    assert [values for _, values in await asyncio.to_thread(stored, new)] == [{"a": CANARY.encode()}]
    assert new.api("PUT", PATH, secret).json()["result"] == "unchanged"
    async with await Client.connect(new.server, new.token) as client, World(new, "default") as world:
        with ExitStack() as exits:
            Rig(new, client, tmp_path, exits).worker()
            await client.approve(approval)
            await client.get_workflow_handle("waiter").signal(Waiter.go, "back")
            assert await client.get_workflow_handle("waiter").result() == ["back"]
            assert (await client.get_workflow_handle("asker").result())["approved"]

        source, sink = world.source(source_key), world.sink(key=sink_key)
        await world.start(source, sink)
        (view,) = await world.client.contracts()
        pipe = await seat_of(source, view)
        await pipe.send({"n": 3})
        await pipe.complete()
        assert (await pipe.ended()).outcome == "completed" and sink.got == [2, 3]
        assert [each.outcome for each in await world.client.contracts()] == ["completed"]
        assert verified(await world.client.history(pipe.id), root, tmp_path).startswith("Verified")

    sleeper, awake = TaskHandle(new, "sleeper"), TaskHandle(new, "awake")
    assert sleeper.status["phase"] == "Suspended"
    assert (sleeper.count(), awake.count()) == (3, 2)
    assert "restored from a backup" in awake.condition("StatePreserved")["message"]
    async with opened(new) as (tasks, _):
        commits = [each.data async for each in Tail(tasks.log, 0).catch_up()]
    assert len(commits) == len(set(commits)) > 30
    assert "ActorLost" not in [each["type"] for each in sleeper.events()]
