"""Latency probes on one real node."""

import asyncio
import re

from tests.relay.test_cli_offline import Cli
from tests.relay.world import refused, seat_of
from tests.support.waiting import until


async def test_a_probe_reports_a_slow_handler_and_calls_none(world, capsys, monkeypatch):
    monkeypatch.setattr("roost_cli.relay.latency.MAX_BATCH", 4)
    await world.define("chain", "source", "planner", "sink")
    source, planner, sink, planned = world.source(), world.agent("planner"), world.sink(), []

    @planner.capability("planner")
    async def plan(message):
        planned.append(message.data)
        await asyncio.sleep(0.25)
        return message.data

    await world.start(source, planner, sink)
    view = await world.established("chain")
    cli = Cli(capsys, "--node", world.url, f"--token={world.node.token}", "-a", world.atespace)
    command = f"latency-probe --contract-id {view.contract_id}"
    text = await asyncio.to_thread(cli, f"{command} --count 1 --payload-size 524288")
    assert "source (hub) -> planner (hub) -> sink (hub)" in text and "No samples for the planner's handler" in text
    assert re.search(r"p95_serialization_ms +[0-9.]+ +[0-9.]+%", text)

    await (await seat_of(source, view)).send({"n": 1})
    await until(lambda: sink.got)
    report = await asyncio.to_thread(cli.json, f"{command} --source-node hub --target-node hub --count 10")
    assert (report["count"], report["handlers_without_samples"]) == (10, ["source"])
    assert report["p95_end_to_end_ms"] > report["p95_handler_planner_ms"] >= 240
    assert min(report[f"p95_{part}_ms"] for part in ("serialization", "storage", "links", "hub_to_hub")) > 0
    assert (planned, sink.got, len(await world.client.messages(view.contract_id))) == ([{"n": 1}], [1], 2)

    assert "name one of: hub" in await asyncio.to_thread(cli.error, f"{command} --target-node mars")
    assert "at most 10000" in await asyncio.to_thread(cli.error, f"{command} --count 10001")


async def test_a_probe_says_why_it_cannot_pass(world):
    _, view = await world.piped_by_hand(world.sink())
    with refused("party_unreachable", "the source .* has no link"):
        await world.client.probe(view.contract_id)
    for body in ({"count": 101}, {"count": 0}, {"payload_size": 524289}):
        assert (await world.call("POST", f"/v1/contracts/{view.contract_id}/probes", json=body))[0] == 400
    for id in ("nothing", f"ct-hub-{'0' * 20}", f"ct-mars-{'0' * 20}"):
        with refused("no_such_contract"):
            await world.client.probe(id)
    await world.client.cancel(view.contract_id)
    with refused("contract_ended"):
        await world.client.probe(view.contract_id)
