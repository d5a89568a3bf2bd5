"""Three agents draft notices and sleep while a person decides. The worker and the workflows service are killed midway.

Run it as root with `./bootstrap demo-approval`. It uses a stack of its own in a temporary directory, and removes it
afterwards.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from examples.approval.review import TASK_QUEUE
from examples.harness import Demo, check, live_sandboxes, need_root, own_stack, quote, timed, until

PATIENCE_SECONDS = 3
_WAIT_SECONDS = 300


class Story:
    def __init__(self, demo: Demo) -> None:
        self.demo = demo

    def read(self, line: str) -> Any:
        return json.loads(self.demo.run("ax", *shlex.split(line), "-o", "json"))

    @contextmanager
    def worker(self) -> Iterator[None]:
        """It knows only the server and a token. It ends by SIGKILL."""
        settings = self.demo.client_settings()
        env = os.environ | {name: settings[name] for name in ("AX_SERVER", "AX_TOKEN")}
        with subprocess.Popen([sys.executable, Path(__file__).with_name("review.py")], env=env) as process:
            print(f"{'':10}  python examples/approval/review.py & (the worker, process {process.pid})")
            try:
                yield
            finally:
                process.kill()

    def service(self) -> dict[str, Any]:
        processes = json.loads(self.demo.run("roost", "status", "-o", "json"))
        return next(each for each in processes if each["name"] == "workflows")

    def outcome(self, id: str) -> dict[str, Any]:
        with timed(f"ax workflow result {id}"):
            result = self.read(f"workflow result {id} --timeout {_WAIT_SECONDS}s")["result"]
        quote(json.dumps(result, indent=2))
        return result

    def draft(self) -> dict[str, str]:
        for id, topic in {"friday": "the office is closed on Friday", "prices": "all prices are doubled"}.items():
            self.demo.ax(f"""workflow start Review '"{topic}"' --id {id} --task-queue {TASK_QUEUE}""")
        until(lambda: len(self.read("get approvals")["items"]) == 2, "both wait for a person")
        self.demo.ax("get approvals")
        self.demo.ax("workflow describe friday")
        phases = [each["status"]["phase"] for each in self.read("get tasks")["items"]]
        check(phases == ["Suspended"] * 2, "both agents sleep")
        until(lambda: not live_sandboxes(self.demo.directory), "no sandbox holds an agent")
        specs = [each["spec"] for each in self.read("get approvals")["items"]]
        return {spec["asker"]["name"]: spec["details"]["draft"] for spec in specs}

    def decide_during_a_crash(self) -> None:
        pid = self.service()["pid"]
        with timed(f"kill -9 the workflows service (process {pid}); the supervisor starts another"):
            os.kill(pid, signal.SIGKILL)
        self.demo.ax("approve workflow friday --reason 'reads well'")
        self.demo.ax("deny workflow prices --reason 'not this year'")
        until(lambda: self.read("workflow describe friday")["problems"], "the run says that it has no worker")
        self.demo.ax("workflow describe friday")

    def finish(self, drafts: dict[str, str]) -> None:
        approved = self.outcome("friday")
        decision = approved["decision"]
        check(
            approved["published"] == f"{drafts['friday']} Approved by {decision['decided_by']}.",
            "the agent woke, and published the draft that was only in its memory",
        )
        self.demo.ax(f"describe approval {decision['id']}")
        status = self.read(f"get approval {decision['id']}")["status"]
        check(
            (status["decidedBy"], status["decidedAt"], status["reason"])
            == (decision["decided_by"], decision["decided_at"], "reads well"),
            "who decided, when and why is in the approval and in the run's result",
        )
        denied = self.outcome("prices")
        check(
            (denied["published"], denied["decision"]["reason"]) == (None, "not this year"), "a denial ended the other"
        )

    def stay_silent(self) -> None:
        self.demo.ax(
            f"""workflow start Review '"lunch is late"' {PATIENCE_SECONDS} --id lunch --task-queue {TASK_QUEUE}"""
        )
        expired = self.outcome("lunch")
        check((expired["published"], expired["decision"]["phase"]) == (None, "Expired"), "silence rejected it")
        check(not self.read("get tasks")["items"], "every run has deleted its agent")


def tell(story: Story) -> None:
    print("\nTwo agents draft, and sleep")
    with story.worker():
        drafts = story.draft()
        print("\nA person decides during a crash")
        print(f"{'':10}  kill -9 the worker")
    story.decide_during_a_crash()
    print("\nA new worker carries on")
    with story.worker():
        story.finish(drafts)
        print(f"\nNobody answers a third, which waits {PATIENCE_SECONDS} seconds in place of 24 hours")
        story.stay_silent()
    print("\nEvery check passed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="the first of the stack's ports (default: free ones)")
    options = parser.parse_args()
    need_root("demo-approval")
    with own_stack(options.port, "--slots 2") as demo:
        tell(Story(demo))


if __name__ == "__main__":
    main()
