"""Data through crashes and restarts, a store that fills up, and the copy of the records in the shared log."""

import asyncio
import itertools
import json
import signal

from roost_domain.relay.fragments import MTU, RESET
from roost_domain.relay.link_pb2 import Packet
from roost_platform.streams import stream_of
from tests.relay import wat
from tests.relay.hands import new_key
from tests.relay.wire import Wire
from tests.relay.world import refused, seat_of
from tests.support.waiting import until


async def test_a_stream_has_no_gap_or_repeat_through_a_crash_of_the_node_of_nats_and_a_restart_of_an_agent(world):
    key, source, sink, sent, is_enough = new_key(), world.source(), world.sink(), [], asyncio.Event()

    def middle():
        agent = world.agent("middle", key)

        @agent.capability("middle")
        async def pass_on(message):
            return message.data

        return agent

    async def stream(pipe):
        for n in itertools.count():
            await pipe.send({"n": n, "picture": "x" * 3000 * (n % 2)})
            sent.append(n)
            await until(lambda n=n: len(sink.got) > n - 10, timeout=300)
            if is_enough.is_set():
                break
        await pipe.complete()

    async def flows():
        count = len(sink.got)
        await until(lambda: len(sink.got) > count + 15, timeout=200)

    await world.define("chain", "source", "middle", "sink")
    await world.client.upload_module("kept", wat.answering({}))
    root = await world.client.root_key()
    await world.start(source, sink)
    async with middle():
        pipe = await seat_of(source, await world.established("chain"))
        streaming = asyncio.create_task(stream(pipe))
        world.callback(streaming.cancel)
        await flows()
        await world.restart_node(signal.SIGKILL)
        await flows()
    async with middle():
        await flows()
        await asyncio.to_thread(world.node.stop, "nats", signal.SIGKILL)
        await asyncio.to_thread(world.node.start, "nats")
        await flows()
        is_enough.set()
        await streaming
    assert sink.got == sent
    assert await world.client.root_key() == root
    assert "chain" in [each.name for each in await world.client.intents()]
    assert "kept" in [each.name for each in await world.client.modules()]

    ended = await pipe.ended()
    assert (ended.outcome, ended.round) == ("completed", 1)
    assert await world.client.contracts() == [ended]

    async def both_copies(log):
        streams = (stream_of(log.bus, "relay", "hub"), log)
        return [
            [json.loads(each.data) for each in await one.read(f"{one.prefix}.contract.{pipe.id}.*", 0)]
            for one in streams
        ]

    own, shared = await asyncio.to_thread(world.node.with_log, both_copies)
    assert shared == own and len(own) == ended.records


async def test_a_restarted_node_knows_replays_refuses_fragments_if_told_and_holds_senders_back_when_full(
    world, tmp_path, caplog
):
    first = world.sink()
    hand, view = await world.piped_by_hand(first)
    await asyncio.to_thread(world.node.with_log, lambda log: stream_of(log.bus, "frames", "hub").purge("roost.>"))
    raw = hand.data(view, "sink", {"n": -1})
    assert await world.post(raw) is None
    await until(lambda: first.got)
    # The node delivers what its store holds, so only the SDK's own check of the signature stops this one.
    altered = hand.data(view, "sink", {"n": -3}).replace(b'"n": -3', b'"n": -4')
    subject = f"roost.frames-hub.{view.session_id}.{view.contract_id}.sink.source"
    await asyncio.to_thread(
        world.node.with_log, lambda log: stream_of(log.bus, "frames", "hub").append(subject, altered, {})
    )

    (tmp_path / "node.yaml").write_text("frames_bytes: 1MiB\nbootstrap:\n  seed_ttl: 600\n")
    world.push_async_callback(world.restart_node)
    await world.restart_node(
        env={"ROOST_NODE_CONFIG": str(tmp_path / "node.yaml"), "ROOST_ENABLE_FRAGMENTATION": "false"}
    )
    digest = await world.client.digest()
    assert digest.expires_at - digest.issued_at == 600_000
    assert await world.post(raw) == "replayed"

    large = hand.data(view, "sink", {"n": -2, "picture": "x" * MTU}, sequence=hand.sequence + 1)
    assert await world.post(large) == "too_large"
    wire = await Wire.linked(world, hand)
    await wire.send(Packet(envelope=large))
    assert await wire.closed() == RESET
    await until(lambda: is_online(world, "sink"))
    with refused("too_large", "--enable-fragmentation"):
        await first.contracts[0].send({"picture": "x" * MTU}, to="source")

    await world.client.request_review(view.contract_id)
    wire, numbers, stored = await Wire.linked(world, hand), itertools.count(), []

    def numbered():
        n = next(numbers)
        assert n < 1000, "the store took over 1 MiB"
        return n, hand.data(view, "sink", {"n": n, "picture": "x" * 950})

    receipts = []
    while not any(each.busy for each in receipts):
        batch = dict(numbered() for _ in range(50))
        receipts = await wire.exchange(*batch.values())
        stored += [n for n, receipt in zip(batch, receipts, strict=True) if not receipt.busy]
    status = 204
    while status == 204:
        n, last = numbered()
        stored.append(n)
        status, problem = await world.call("POST", "/v1/envelopes", data=last)
    assert (status, problem["code"]) == (503, "busy")

    async def is_taken():
        return (await world.call("POST", "/v1/envelopes", data=last))[0] == 204

    await world.client.decide_review(view.contract_id, approved=True)
    await until(is_taken)
    await until(lambda: n in first.got)
    assert first.got == [-1, *stored]
    assert "dropped a message (forged" in caplog.text
    assert len(await world.client.messages(view.contract_id)) < len(first.got)


async def is_online(world, name):
    return (await world.client.member(name)).status == "online"
