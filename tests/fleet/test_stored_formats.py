"""The files in `samples` are frozen: every later Roost must read them."""

import json
from pathlib import Path

from roost_cli.operator.layout import Layout
from roost_cli.operator.supervisor.scaler import Record, Wishes
from roost_cli.operator.supervisor.staffing import Pool, Seen
from roost_domain.pools.aggregate import POOL
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.pools import AllPools
from roost_platform.settings import Settings

SAMPLES = Path(__file__).with_name("samples")


async def test_a_log_gives_the_same_pools(nats_url):
    lines = [json.loads(line) for line in (SAMPLES / "pools-1.jsonl").read_text().splitlines()]
    frozen = {(event["type"], event["version"]) for line in lines for event in line["commit"]["events"]}
    assert frozen == {(fact.__name__, fact.version) for fact in POOL.facts}
    bus = await Bus.connect(Settings(nats_url=nats_url, key="k" * 32), "test")
    try:
        log = await open_log(bus)
        for line in lines:
            await log.append(line["subject"], json.dumps(line["commit"]).encode(), {})
        (pool,) = await AllPools(log).read()
    finally:
        await bus.close()
    assert (pool.key, pool.labels) == (("default", "gpu"), {"team": "red"})
    assert pool.spec.to_json() == {
        "minWorkers": 0,
        "maxWorkers": 3,
        "targetUtilization": 0.5,
        "workerLabels": {"gpu": "yes"},
    }


def test_the_supervisor_reads_its_files():
    assert Record.load(Layout(SAMPLES)) == Record({0: {}, 2: {"gpu": "yes"}}, {1})
    assert Wishes.load(Layout(SAMPLES)) == Wishes([Pool({"gpu": "yes"}, 0, 3, 1)], {2: Seen(False, 4)})
