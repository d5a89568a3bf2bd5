"""`just bench workflows`: three trivial activities in a row, on Roost, DBOS and Temporal's dev server, with fsync on.

Each engine's client and worker share one process, which is started afresh for each round. The engines take turns.
DBOS uses the stack's own Postgres. Roost's figures include all its services, and the projector's work.
DBOS runs a workflow in the process that starts it. Roost is measured both ways: with an eager start, which does the
same, and with a start through the api and the task queue.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager

from benchmarks import extras, figures
from benchmarks.workflow_engines import roost_engine
from tests.support.ports import reserved_ports
from tests.support.stack import scratch_stack
from tests.support.waiting import eventually

CONDA = extras.HOME / "conda"
INSTALL_TEMPORAL = """
import asyncio, os, rattler, sys
async def main():
    found = await rattler.solve(["conda-forge"], ["temporalio-cli"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(found, sys.argv[1], show_progress=False)
asyncio.run(main())
os._exit(0)
"""


def install_rivals(with_temporal):
    extras.install("dbos", "uvloop", *["temporalio"] * with_temporal)
    if with_temporal and not (CONDA / "bin/temporal").exists():
        subprocess.run([sys.executable, "-c", INSTALL_TEMPORAL, CONDA], check=True, timeout=600)


@contextmanager
def temporal_server(directory):
    with reserved_ports() as port:
        command = [CONDA / "bin/temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1"]
        command += [f"--port={port}", f"--metrics-port={port + 1}", f"--db-filename={directory / 'temporal.db'}"]
        command += ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=FULL", "--log-level=never"]
        health = [command[0], "operator", "namespace", "describe", "-n", "default", f"--address=127.0.0.1:{port}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                eventually(lambda: not subprocess.run(health, capture_output=True, timeout=30).returncode, 60)
                yield f"127.0.0.1:{port}"
            finally:
                server.kill()


def one_round(stack, engine, address, seconds, *options):
    python = sys.executable if engine == "roost" else extras.PYTHON
    command = [python, "-m", f"benchmarks.workflow_engines.{engine}_engine", str(seconds), *options]
    env = stack.environment() | {"ENGINE_ADDRESS": address}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert not done.returncode, done.stderr
    eventually(lambda: stack.api("GET", "/v1/workflows?limit=1").status == 200, 600)  # The projector has caught up.
    return json.loads(done.stdout.splitlines()[-1])


def add_timers(stack, count):
    began = time.monotonic()
    asyncio.run(roost_engine.park(stack.server, stack.token, count))
    print(f"{count:,} runs were started and left waiting on a timer in {time.monotonic() - began:.0f} s", flush=True)
    eventually(lambda: stack.api("GET", "/v1/workflows?limit=1").status == 200, 600)


def show(name, rounds, baseline):
    """Gives its latency and its rate, as ratios to the baseline's."""
    latencies, base = ([each for one in some for each in one["latencies"]] for some in (rounds, baseline))
    rate, base_rate = (statistics.median(each["rate"] for each in some) for some in (rounds, baseline))
    figures.row(f"{name}, in series", latencies, base)
    print(f"  in 50 lanes: {rate:.0f} runs a second, {rate / base_rate:.2f} of the baseline's")
    return figures.ratio(latencies, base), rate / base_rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=6, help="of throughput, in each round")
    parser.add_argument("--timers", type=int, default=100_000, help="runs that wait during the last rounds")
    parser.add_argument("--no-temporal", action="store_true")
    size = parser.parse_args()
    install_rivals(not size.no_temporal)
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    measured = defaultdict(list)
    with scratch_stack(workers=0) as stack:
        stack.up()
        postgres = stack.service_env["ROOST_POSTGRES_URL"].rpartition("/")[0] + "/dbos"
        for _ in range(size.rounds):
            measured["dbos"].append(one_round(stack, "dbos", postgres, size.seconds))
            measured["roost"].append(one_round(stack, "roost", "", size.seconds))
            measured["roost, eager"].append(one_round(stack, "roost", "", size.seconds, "eager"))
        if not size.no_temporal:
            with temporal_server(stack.dir.parent) as address:
                measured["temporal"].append(one_round(stack, "temporal", address, size.seconds))
        figures.heading()
        ratios = {name: show(name, rounds, measured["dbos"]) for name, rounds in measured.items()}
        for name, how in (("roost", ""), ("roost, eager", " (eager start)")):
            figures.target(f"Workflows a second / DBOS{how}", ratios[name][1], at_least=3)
            figures.target(f"Workflow latency / DBOS{how}", ratios[name][0], at_most=1)
        if size.timers:
            add_timers(stack, size.timers)
            later = [one_round(stack, "roost", "", size.seconds) for _ in range(size.rounds)]
            show("roost with timers, beside none", later, measured["roost"])
            resident = stack.metrics("workflows")["process_resident_memory_bytes"]
            began = time.monotonic()
            stack.kill("workflows")
            eventually(lambda: stack.log("workflows").count('"ready"') == 2, 300)
            print(f"the service holds {resident / 2**20:.0f} MB, and restarts in {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    main()
