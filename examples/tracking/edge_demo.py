"""The tracking agents on three edge nodes, through a lost party, a slow one and a partition.

Run it as root with `./bootstrap demo-edge`. The hub and each node have a network namespace of their own. The machine's
network is not touched, and nothing is left afterwards.
"""

import argparse
import json
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from examples.harness import Demo, Failure, check, own_stack, quote, timed, until
from examples.network import OWN_ADDRESS, Machine, network
from examples.tracking.demo import REQUEST, Story
from roost_platform.settings import default_cache_dir

NAMES = ("node-a", "node-b", "node-c")
HUB_PORT, NODE_URL = 8080, "http://127.0.0.1:8184"
SEED_TTL = 8


class Edge(Story):
    """The story as it is seen on one edge node's machine. `cli` still speaks to the hub."""

    def __init__(self, demo: Demo, machine: Machine) -> None:
        super().__init__(demo, NODE_URL, machine.inside)
        self.machine = machine

    @contextmanager
    def running(self, user: pwd.struct_passwd, root: str) -> Iterator[None]:
        """It has its key, the hub's address and the root's fingerprint, but no token."""
        name = self.machine.name
        self.cli(f"keygen {name}.pem", lines=0)
        self.cli(f"node admit {name} --key {name}.pem", lines=0)
        line = f"node up --key {name}.pem --bootstrap {OWN_ADDRESS}:{HUB_PORT + 4} --root {root}"
        line += " --enable-partition-tolerance"
        command = [*self.inside, *as_user(user), str(Path(sys.executable).with_name("relay-cli")), *line.split()]
        with tempfile.TemporaryDirectory(prefix="roost-demo-") as home, open(f"{name}.log", "w") as log:
            for path in (shutil.copy(f"{name}.pem", home), home):
                os.chown(path, user.pw_uid, user.pw_gid)
            env = {"HOME": home, "PATH": os.environ["PATH"], "PYTHONDONTWRITEBYTECODE": "1"}
            env["ROOST_CACHE_DIR"] = str(default_cache_dir())
            with subprocess.Popen(command, cwd=home, env=env, stdout=log, stderr=log) as self.process:
                print(f"{'':10}  relay-cli {line} & (process {self.process.pid}, as {user.pw_name})")
                try:
                    yield
                finally:
                    self.process.terminate()

    def is_connected(self) -> bool:
        if self.process.poll() is not None:
            raise Failure(f"{self.machine.name} has stopped:\n{Path(f'{self.machine.name}.log').read_text()}")
        try:
            return not self.curl("GET", "/v1/node")["cut_off"]
        except Failure:  # It is starting.
            return False

    def establish(self, places: dict[str, str], **fields: object) -> None:
        """Proposes once the agents are linked at these places, and waits for their data."""

        def are_in_place() -> bool:
            members = self.curl("GET", "/v1/members")["items"]
            linked = {each["member"]: each["node"] for each in members if each["status"] == "online"}
            return all(linked.get(f"default/{name}") == node for name, node in places.items())

        until(are_in_place, "linked: " + ", ".join(f"{name} on {node}" for name, node in places.items()))
        moved = len(self.moves())
        self.id = self.change("POST", "/v1/contracts", REQUEST | fields)["contract_id"]
        until(lambda: len(self.moves()) >= moved + 10, "the contract is established, and data flows")

    def member_in(self, role: str) -> str:
        return next(each["member"] for each in self.contract()["parties"] if each["role"] == role).partition("/")[2]

    def cancel(self) -> None:
        self.change("POST", f"/v1/contracts/{self.id}/cancel", {"reason": "shown"})

    def probe(self) -> Any:
        line = f"latency-probe --contract-id {self.id} --source-node node-a --target-node node-c --payload-size 1024"
        report = json.loads(self.cli(f"{line} --count 200 -o json", lines=0))
        rows = [f"{'end_to_end':18}{report['p95_end_to_end_ms']:9.1f} ms at p95"]
        rows += [f"{name:18}{report[f'p95_{name}_ms']:9.1f} ms{share:8.1%}" for name, share in report["shares"].items()]
        quote("\n".join(rows))
        return report


def as_user(user: pwd.struct_passwd) -> list[str]:
    """`setpriv` still has root's rights as it starts a program, so `env` starts ours."""
    return ["setpriv", f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups", "env"]


def node_user() -> pwd.struct_passwd:
    nobody = pwd.getpwnam("nobody")
    trial = [*as_user(nobody), sys.executable, "-c", "import roost_contracts"]
    if subprocess.run(trial, cwd="/", capture_output=True, timeout=60).returncode == 0:
        return nobody
    print("The nodes run as root, since the user nobody cannot read this checkout or its Python.")
    return pwd.getpwuid(0)


def lose_the_vision_agent(a: Edge, b: Edge) -> None:
    def since(start: int) -> list[str]:
        return [each["command"] for each in a.heard()[start:]]

    with b.agent("planner"):
        with a.agent("vision"):
            a.establish({"vision": "node-a", "planner": "node-b", "actuator": "node-c"})
            start, stopped = len(a.heard()), time.monotonic()
        until(lambda: "hold" in since(start), "the vision agent is stopped, and the actuator is told to hold")
        print(f"{'':10}  That took {time.monotonic() - stopped:.1f} s. A party is silent after 3 s.")
        start += since(start).index("hold")
        until(lambda: len(since(start)) > 1, "it hears again")
        check(set(since(start)) == {"hold"}, "the hold is renewed, and nothing moves")
        with a.agent("vision"):
            until(lambda: "turn" in since(start), "the vision agent is back, and the actuator moves")
            first = start + since(start).index("turn")
            quote("\n".join(map(json.dumps, a.heard()[start : first + 1])))
            check(since(first - 1)[0] == "release_hold", "it was released first")
            a.cancel()


def find_the_slow_planner(a: Edge, b: Edge) -> None:
    places = {"vision": "node-a", "planner": "node-b", "simd-planner": "node-b", "actuator": "node-c"}
    with a.agent("vision"), b.agent("planner", "--slow"), b.agent("planner", "--simd", key="simd-planner.pem"):
        a.establish(places)
        check(a.member_in("planner") == "planner", "the planner that declares the lower latency is chosen")
        slow = a.probe()
        check(tuple(each["node"] for each in slow["path"]) == NAMES, "the probes crossed all three nodes")
        check(slow["largest"] == "handler_planner", "they point at the planner's handler")
        a.cancel()
        a.establish(places, require_simd_optimized=True)
        check(a.member_in("planner") == "simd-planner", "the other planner is chosen")
        check(a.probe()["p95_handler_planner_ms"] < slow["p95_handler_planner_ms"], "its handler is quicker")
        a.cancel()


def cut_off(a: Edge, hub: Story) -> None:
    with a.agent("vision"), a.agent("planner"), a.agent("actuator"):
        a.establish(dict.fromkeys(("vision", "planner", "actuator"), "node-a"))
        with timed(f"cut node-a from the network, and wait out seed_ttl ({SEED_TTL} s)"):
            a.machine.cut()
            time.sleep(SEED_TTL + 1)
        check(a.curl("GET", "/v1/node")["cut_off"], "node-a knows that it is cut off")
        moved = len(a.moves())
        until(lambda: len(a.moves()) >= moved + 20, "its contract goes on: the actuator makes 20 more moves")
        try:
            answer = str(a.change("POST", "/v1/contracts", REQUEST))
        except Failure as refusal:
            answer = str(refusal)
        quote(answer)
        check("ERR_CONTRACT_LOCKED" in answer, "a new contract is refused")
        a.cancel()
    ended, moves = a.contract(), a.moves()
    check(moves == list(range(1, len(moves) + 1)), f"the actuator got frames 1 to {len(moves)} in order, each once")

    def has_the_hub_seen_the_end() -> bool:
        events = hub.curl("GET", f"/v1/sessions/{ended['session_id']}/events")["items"]
        return any(each["type"] == "ContractTerminated" for each in events)

    check(not has_the_hub_seen_the_end(), "the hub does not know that the contract has ended")
    with timed("connect node-a again"):
        a.machine.mend()
    until(a.is_connected, "node-a is back")
    until(has_the_hub_seen_the_end, "its records have reached the shared log")
    hub.cli(f"trace {a.id}", lines=12)
    events = json.loads(hub.demo.run("relay-cli", "trace", a.id, "-o", "json"))["items"]
    records = sorted(each["data"]["sequence"] for each in events if "previous" in each["data"])
    check(records == list(range(1, ended["records"] + 1)), f"the trace has records 1 to {ended['records']}, each once")
    messages = [each for each in events if each["type"] == "MessageSent"]
    commands = [each for each in messages if each["data"]["to"] == "actuator"]
    causes = {events[each["parent"]]["span_id"] for each in commands if each["parent"] is not None}
    check(len(causes) == len(commands) >= len(moves), "it has a command for each move, each with its own cause")
    check(len({each["span_id"] for each in messages}) == len(messages), f"none of its {len(messages)} messages repeats")


def tell(demo: Demo, machines: dict[str, Machine], exits: ExitStack) -> None:
    print("\nThree edge nodes join, each from a network namespace of its own")
    hub, user = Story(demo), node_user()
    Path("root.pem").write_text(demo.run("relay-cli", "key", "root"))
    root = json.loads(demo.run("relay-cli", "key", "check", "root.pem", "-o", "json"))["fingerprint"]
    a, b, c = edges = [Edge(demo, machines[name]) for name in NAMES]
    for edge in edges:
        exits.enter_context(edge.running(user, root))
    for name in ("vision", "planner", "simd-planner", "actuator"):
        hub.cli(f"keygen {name}.pem", lines=0)
    until(lambda: all(each.is_connected() for each in edges), "all three are connected")
    hub.cli("node list")
    with c.agent("actuator"):
        print("\nThe vision agent stops, and returns")
        lose_the_vision_agent(a, b)
        print("\nThe planner is slow")
        find_the_slow_planner(a, b)
    print("\nAll three agents move to node-a, which is then cut off")
    Path("actuator.out").write_text("")
    cut_off(a, hub)
    print("\nEvery check passed.")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    if os.geteuid() != 0:
        sys.exit("Network namespaces need root. Run `./bootstrap demo-edge`, which uses sudo.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit("Stopped."))  # So that it cleans up.
    os.environ |= {"ROOST_HOST": OWN_ADDRESS, "ROOST_BOOTSTRAP_SEED_TTL": str(SEED_TTL)}
    os.environ["ROOST_TOPOLOGY_SYNC_INTERVAL"] = "2"
    with (
        network(NAMES) as machines,
        own_stack(HUB_PORT, "--workers 0") as demo,
        chdir(demo.directory),
        ExitStack() as exits,
    ):
        tell(demo, machines, exits)


if __name__ == "__main__":
    main()
