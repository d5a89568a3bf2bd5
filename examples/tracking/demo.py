"""A vision agent, a planner and an actuator agree on a contract, and their data outlasts a review and a crash.

Run it with `./bootstrap demo-relay`. It uses a stack of its own in a temporary directory, and removes it afterwards.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any

from examples.harness import Demo, Failure, check, own_stack, quote, timed, until

HERE = Path(__file__).resolve().parent
REQUEST = {
    "intent": "dynamic_tracking",
    "quorum": 3,
    "fallback_strategy": "degrade_to_hold_position",
    "timeout_ms": 300_000,
}
REVIEW = {"external_event": "HUMAN_REVIEW_REQUIRED", "reviewer_id": "doctor-001", "timeout_ms": 300_000}


class Story:
    def __init__(self, demo: Demo, node: str | None = None, inside: Sequence[str] = ()) -> None:
        """`curl` and agents use `node`, by default the stack's own. `inside` is a command that runs them."""
        self.demo = demo
        self.settings = demo.client_settings() | ({"RELAY_NODE": node} if node else {})
        self.inside = inside
        self.id = ""

    def cli(self, line: str, lines: int | None = None) -> str:
        with timed(f"relay-cli {line}"):
            printed = self.demo.run("relay-cli", *shlex.split(line))
        if lines != 0:
            quote("\n".join(printed.splitlines()[:lines]))
        return printed

    def curl(self, method: str, path: str, body: object = None, token: str | None = None) -> Any:
        """The token goes in through standard input, where no other process can see it."""
        command = [*self.inside, "curl", "-sS", "--fail-with-body", "--noproxy", "*", "-H", "@-", "-X", method]
        command += [self.settings["RELAY_NODE"] + path, *(["-d", json.dumps(body)] if body else [])]
        header = f"Authorization: Bearer {token or self.settings['AX_TOKEN']}"
        done = subprocess.run(command, input=header, capture_output=True, text=True, timeout=120)
        if done.returncode:
            raise Failure(f"{method} {path} failed: {done.stdout}{done.stderr}")
        return json.loads(done.stdout)

    def change(self, method: str, path: str, body: object, token: str | None = None) -> Any:
        with timed(f"curl -X {method} $RELAY_NODE{path} -d '{json.dumps(body)}'"):
            return self.curl(method, path, body, token)

    def contract(self) -> Any:
        return self.curl("GET", f"/v1/contracts/{self.id}")

    @contextmanager
    def agent(self, name: str, *flags: str, key: str | None = None) -> Iterator[None]:
        """It knows only the node, a token and its key."""
        env = os.environ | {each: self.settings[each] for each in ("RELAY_NODE", "AX_TOKEN")}
        command = [sys.executable, str(HERE / f"{name}.py"), key or f"{name}.pem", *flags]
        with (
            open(f"{name}.out", "a") as out,
            subprocess.Popen([*self.inside, *command], env=env, stdout=out, stderr=subprocess.DEVNULL) as process,
        ):
            print(f"{'':10}  python examples/tracking/{name}.py {shlex.join(command[2:])} & (process {process.pid})")
            try:
                yield
            finally:
                process.terminate()

    def are_all_linked(self) -> bool:
        try:
            return [each["status"] for each in self.curl("GET", "/v1/members")["items"]] == ["online"] * 3
        except Failure:  # The node is starting.
            return False

    def heard(self) -> list[Any]:
        """What the actuator has been given: moves, and the fallback's commands."""
        return [json.loads(line) for line in Path("actuator.out").read_text().split("\n")[:-1]]

    def moves(self) -> list[int]:
        return [each["frame"] for each in self.heard() if each["command"] not in ("hold", "release_hold")]

    def frames_sent(self) -> int:
        messages = self.curl("GET", f"/v1/contracts/{self.id}/messages?limit=1000")
        count = 0
        while True:
            count += sum(each["data"]["to"] == "planner" for each in messages["items"])
            if not (token := messages["nextPageToken"]):
                return count
            messages = self.curl("GET", f"/v1/contracts/{self.id}/messages?limit=1000&pageToken={token}")

    def propose(self) -> None:
        until(self.are_all_linked, "all three have been admitted")
        self.cli("capability list")
        self.id = self.change("POST", "/v1/contracts", REQUEST)["contract_id"]
        until(lambda: all(each["answer"] != "pending" for each in self.contract()["parties"]), "each has answered")
        shown = self.cli(f"contract inspect {self.id}")
        is_named = "actuator_safety_limits.min_angle" in shown
        check(
            is_named and self.contract()["state"] == "NEGOTIATING", "it still negotiates, and inspect names the field"
        )

    def review(self) -> None:
        doctor = self.demo.run("roost", "token", "create", "doctor-001", "--role", "approve")
        check(self.change("PATCH", f"/v1/contracts/{self.id}", REVIEW)["state"] == "SUSPENDED", "it is suspended")
        self.demo.ax("get approvals")
        processes = json.loads(self.demo.run("roost", "status", "-o", "json"))
        pid = next(each["pid"] for each in processes if each["name"] == "contracts")
        with timed(f"kill -9 the node (process {pid}); the supervisor starts another"):
            os.kill(pid, signal.SIGKILL)
        until(self.are_all_linked, "the agents have linked again")
        paused_at, sent = self.moves()[-1], self.frames_sent()
        until(lambda: self.frames_sent() > sent + 10, "the vision agent goes on sending")
        held = self.frames_sent()
        check(
            self.moves()[-1] == paused_at, f"the actuator stays at frame {paused_at}, and {held - paused_at} are held"
        )
        approved = self.change("PATCH", f"/v1/contracts/{self.id}", {"external_event": "HUMAN_REVIEW_APPROVED"}, doctor)
        check(approved["state"] == "ESTABLISHED", "the reviewer's token lets it go on")
        until(lambda: self.moves()[-1] > held, "the actuator has caught up")
        moves = self.moves()
        check(moves == list(range(1, len(moves) + 1)), f"it got frames 1 to {len(moves)} in order, each once")

    def audit(self) -> None:
        self.cli(f"contract cancel {self.id}")
        self.cli(f"trace {self.id}", lines=20)
        Path("history.json").write_text(self.demo.run("relay-cli", "contract", "export", self.id))
        Path("root.pem").write_text(self.demo.run("relay-cli", "key", "root"))
        self.cli("contract verify history.json --root root.pem")


def tell(story: Story) -> None:
    print("\nThree agents join")
    for name in ("vision", "planner", "actuator"):
        story.cli(f"keygen {name}.pem")
    with ExitStack() as agents:
        agents.enter_context(story.agent("vision"))
        agents.enter_context(story.agent("planner"))
        with story.agent("actuator", "--mistake"):
            story.propose()
        print("\nThe actuator is corrected")
        agents.enter_context(story.agent("actuator"))
        until(lambda: story.contract()["state"] == "ESTABLISHED", "the contract is established")
        until(lambda: len(story.moves()) >= 10, "data flows")
        quote("\n".join(Path("actuator.out").read_text().splitlines()[:3]))
        print("\nA person reviews it, across a crash of the node")
        story.review()
        print("\nAnyone with the root key can check what happened")
        story.audit()
    print("\nEvery check passed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="the first of the stack's ports (default: free ones)")
    with own_stack(parser.parse_args().port, "--workers 0") as demo, chdir(demo.directory):
        tell(Story(demo))


if __name__ == "__main__":
    main()
