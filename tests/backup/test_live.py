"""Backups of streams that change meanwhile. Each test makes its change at the worst moment."""

import asyncio
import itertools
import os

import pytest

from roost_cli.operator.backup import cut, jetstream
from roost_domain.tasks import commands, reports
from roost_platform.tombstones import Cut, Tombstones
from tests.storage.samples import names, remove
from tests.support.waiting import until


@pytest.fixture
def once(monkeypatch):
    """Does `change` after the first call of a function whose arguments include `given`."""

    def patch(owner, name, change, given=None):
        real, left = getattr(owner, name), [change]

        async def wrapped(*args):
            result = await real(*args)
            if left and (given is None or given in args):
                await left.pop()()
            return result

        monkeypatch.setattr(owner, name, wrapped)

    return patch


async def test_streams_keep_their_sequences_and_agree_under_load(original, new_site, file):
    relay = original.relay

    async def write(n):
        await relay.own.append(f"{relay.own.prefix}.member.m{n}.i", b"%d" % n, {})
        position = await relay.frames.append(f"{relay.frames.prefix}.s.c.sink.a", b"%d" % n, {"Nats-Msg-Id": str(n)})
        await relay.kept.append(f"{relay.kept.prefix}.cursor.c", b"%d" % position, {})
        await original.log.append(f"roost.log.other.o{n % 7}.i", os.urandom(2000), {})

    async def load():
        for n in itertools.count(50):
            await write(n)

    for n in range(50):
        await write(n)
    await original.log.purge("roost.log.other.o3.i")
    writing = asyncio.create_task(load())
    summary = await original.backup(file)
    writing.cancel()
    copy = await (await new_site()).restore(file)

    assert summary.ends[relay.own.name] > 50
    for name in ("own", "frames"):
        saved, end = await copy.messages(getattr(copy.relay, name)), summary.ends[getattr(relay, name).name]
        assert saved == {n: each for n, each in (await original.messages(getattr(relay, name))).items() if n <= end}
    cursor = await copy.relay.kept.last(f"{relay.kept.prefix}.cursor.c")
    assert 50 <= int(cursor.data) <= await copy.relay.frames.last_sequence()

    await copy.relay.own.append(f"{relay.own.prefix}.member.new.i", b"new", {})
    await until(lambda: copy.log.last("roost.log.member.new.i"))
    log, end = await copy.messages(copy.log), summary.ends[cut.LOG]
    before = {n: each for n, each in (await original.messages(original.log)).items() if n <= end}
    assert {n: log[n] for n in log if n <= end}.items() <= before.items()
    assert all(n in log for n, (subject, _) in before.items() if ".member." not in subject)
    copied = [data for subject, data in log.values() if ".member." in subject]
    assert copied == [data for _, data in (await copy.messages(copy.relay.own)).values()]


async def test_a_snapshot_that_is_collected_just_after_the_cut_moves_the_cut(original, new_site, file, once):
    await original.sleeper("a", b"first")
    await original.sleeper("idle", b"idle")
    second = []

    async def sleep_again():
        second.append(await original.sleeper("a", b"second"))

    async def sleep_and_collect():
        await original.sleeper("a", b"third")
        await remove(original.store, second[0])

    once(jetstream, "save_snapshot", sleep_again)
    once(cut.Streams, "cut", sleep_and_collect)
    assert (await original.backup(file)).problems == []
    copy = await (await new_site()).restore(file)
    assert (await copy.memory("a"), await copy.memory("idle")) == (b"third", b"idle")


async def test_a_secret_that_changes_between_the_cuts_of_two_streams_has_its_value(
    original, new_site, file, monkeypatch
):
    await original.set_secret("old")
    real, values = jetstream.Tail.catch_up, ["new"]

    async def catch_up(tail):
        if tail.stream.name == cut.LOG and values:
            await original.set_secret(values.pop())
        async for message in real(tail):
            yield message

    monkeypatch.setattr(jetstream.Tail, "catch_up", catch_up)
    await original.backup(file)
    assert await (await (await new_site()).restore(file)).secret() == "new"


async def test_tasks_that_retention_purges_meanwhile_stay_gone(original, new_site, file, once):
    doomed = [f"t{n}" for n in range(3)]
    for name in ("kept", *doomed):
        await original.sleeper(name, name.encode())
    tombstones = Tombstones(original.log)

    async def purge():
        for name in doomed:
            state = (await original.do(name, commands.delete)).state
            head = await original.do(name, commands.FinishDeletion(state.id))
            cuts = [Cut(stream=cut.LOG, subject=head.subject)]
            await tombstones.carry_out(await tombstones.append(await tombstones.last(), cuts, "test"))

    once(jetstream, "save_snapshot", purge, given=cut.LOG)
    summary = await original.backup(file)
    copy = await (await new_site()).restore(file)
    assert [await copy.state(name) for name in doomed] == [None] * 3
    assert await copy.messages(copy.log) == await original.messages(original.log)
    assert (await copy.memory("kept"), summary.problems) == (b"kept", [])


async def test_what_only_a_worker_has_is_reported_and_its_holder_is_dropped(original, new_site, file):
    await original.sleeper("asleep", b"safe")
    await original.sleeper("awake", b"older")
    await original.wake("awake")
    await original.wake("on-disk")
    await original.do("on-disk", reports.Checkpointed("local", dormant=True))
    await remove(original.store, await original.sleeper("damaged", b"lost"))
    await original.sleeper("asleep", b"safe again")

    awake, on_disk, damaged = (await original.backup(file, wait=0.01)).problems
    assert "default/awake is saved as of 20" in awake and "--timeout" in awake
    assert "default/on-disk is saved without its memory" in on_disk
    assert "default/damaged is saved without its snapshot: the store lacks manifests/" in damaged
    copy = await (await new_site()).restore(file)
    assert (await copy.memory("asleep"), await copy.memory("awake")) == (b"safe again", b"older")
    assert len([name for name in await names(copy.store) if name.startswith("manifests/")]) == 2
    assert (await copy.state("asleep")).loss is None
    for name in ("awake", "on-disk"):
        state = await copy.state(name)
        assert state.holder is None and state.loss.startswith("it was restored from a backup")
