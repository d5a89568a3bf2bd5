"""A coding agent fixes a bug, within its Gateway, its budget and its approvals. Then ten of them share two slots.

Run it as root with `./bootstrap demo-agent`. It needs no network: the git server and the model are its own. It uses a
stack of its own in a temporary directory, and removes it afterwards.
"""

import argparse
import asyncio
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import yaml

from examples.agent import framework
from examples.agent.outside import CALLS, FIX, GIT_TOKEN, MODEL_KEY, OFF_THE_LIST, TOKENS_A_CALL, Outside, serving
from examples.harness import Demo, Failure, check, live_sandboxes, need_root, own_stack, quote, timed
from roost.client import Client, Task

SLOTS = 2
FIRST = "fixer"
CALLS_IN_BUDGET = 3
_WAIT_SECONDS = 300


def awaits(action: str) -> Callable[[Task], bool]:
    return lambda task: bool(task.status.pending_approval and task.status.pending_approval.action.startswith(action))


def is_completed(task: Task) -> bool:
    return task.status.phase == "Completed"


def is_past_hope(task: Task) -> bool:
    return task.status.phase in ("Completed", "Failed") or task.status.condition("StatePreserved") is not None


class Story:
    def __init__(self, demo: Demo, client: Client, outside: Outside) -> None:
        self.demo = demo
        self.client = client
        self.outside = outside
        self.most_sandboxes = 0
        *self._configuration, self._task = yaml.safe_load_all(outside.manifest)
        self._shown = 0

    async def until(self, names: list[str], holds: Callable[[Task], bool], title: str) -> list[Task]:
        deadline = time.monotonic() + _WAIT_SECONDS
        with timed(title):
            while True:
                tasks = [task for task in await self.client.list_tasks() if task.metadata.name in names]
                self.most_sandboxes = max(self.most_sandboxes, len(live_sandboxes(self.demo.directory)))
                if not (behind := [task for task in tasks if not holds(task)]):
                    return tasks
                ended = [task for task in behind if is_past_hope(task)]
                if ended or time.monotonic() > deadline:
                    name = (ended or behind)[0].metadata.name
                    account = self.demo.run("ax", "describe", "task", name), self.demo.run("ax", "logs", name)
                    raise Failure("\n".join((f"Waited in vain until {title}.", *account)))
                await asyncio.sleep(0.25)

    async def output_with(self, text: str) -> str:
        """What the first agent has printed since the last look. Output trails status, so this waits for `text`."""
        deadline = time.monotonic() + 30
        while True:
            output = (await self.client.get_task_logs(FIRST)).decode()
            if text in output[self._shown :] or time.monotonic() > deadline:
                new, self._shown = output[self._shown :], len(output)
                quote(new)
                return new
            await asyncio.sleep(0.1)

    def fixed_branches(self) -> set[str]:
        repo = self.outside.repo
        branches = repo.git("branch", "--format=%(refname:short)").split()
        return {branch for branch in branches if FIX in repo.git("show", f"{branch}:cart.py")}

    def start(self) -> None:
        Path("agent.yaml").write_text(self.outside.manifest)
        created = self.demo.ax("apply -f agent.yaml").count(" created")
        check(created == 6, "one file made a Secret, a Model, a Gateway, a Workspace, a WorkerPool and a Task")

    async def start_with_framework(self) -> None:
        task = self._task | {"spec": self._task["spec"] | {"command": framework.COMMAND, "debug": True}}
        Path("agent.yaml").write_text(yaml.safe_dump_all([*self._configuration, task]))
        self.demo.ax("apply -f agent.yaml")
        with timed("pack the OpenAI Agents SDK"):
            framework.pack(Path("framework.tar"))
        await self.until([FIRST], lambda task: task.status.ready, "the workspace is ready")
        self.demo.show(f"ax cp framework.tar {FIRST}:{framework.ARCHIVE}")
        self.demo.show(f"ax ssh {FIRST} -- touch {framework.COPIED}")

    async def one_agent(self) -> None:
        outside = self.outside
        await self.until([FIRST], awaits("raise the budget"), "the agent has spent its budget")
        output = await self.output_with(f"{FIX}/' cart.py\n[exit 0]")
        check("wrong total\n[exit 1]" in output, "it has cloned the private repository, whose test fails")
        described = self.demo.run("ax", "describe", "task", FIRST)
        denials = [line.strip() for line in described.splitlines() if "EgressDenied" in line and OFF_THE_LIST in line]
        quote("\n".join(denials))
        reached = [call for call in outside.provider.calls if OFF_THE_LIST in call.headers["host"]]
        check(denials and not reached, f"{OFF_THE_LIST} was refused, and `ax describe` says so")
        shown = output + described + self.demo.run("ax", "get", "secret", "keys")
        check(MODEL_KEY not in shown and GIT_TOKEN not in shown, "it has a placeholder, and no credential is shown")
        self.demo.ax("get approvals")
        check(outside.calls_by(FIRST) == CALLS_IN_BUDGET, f"only {CALLS_IN_BUDGET} calls have reached the model")

        self.demo.ax(f"approve task {FIRST} --reason 'nearly there'")
        await self.until([FIRST], awaits("push"), "the agent asks whether it may push")
        output = await self.output_with("git push")
        check("1 test passed" in output and "wrong total" not in output, "it went on where it was, and the test passes")
        check(not self.fixed_branches(), "it has pushed nothing yet")

        self.demo.ax(f"approve task {FIRST}")
        [task] = await self.until([FIRST], is_completed, "the agent has completed")
        await self.output_with("I have finished.")
        check(self.fixed_branches() == {FIRST}, "the fix is on its branch at the git server")
        self.check_usage([task])

    async def many_agents(self, count: int) -> None:
        names = [f"{FIRST}-{number}" for number in range(1, count + 1)]
        tasks = [self._task | {"metadata": self._task["metadata"] | {"name": name}} for name in names]
        Path("agents.yaml").write_text(yaml.safe_dump_all(tasks))
        self.demo.show("ax apply -f agents.yaml")
        waiting = await self.until(names, awaits("raise the budget"), f"all {count} have spent their budgets")
        self.demo.ax("get tasks -o wide")
        asleep = sum(task.status.tier in ("asleep", "elsewhere") for task in waiting)
        check(asleep >= count - SLOTS, f"{asleep} of them wait asleep, without a slot")

        self.demo.show(f"ax approve task {' '.join(names)}")
        await self.until(names, awaits("push"), f"all {count} ask whether they may push")
        self.demo.ax("get approvals")
        *approved, denied = names
        self.demo.show(f"ax approve task {' '.join(approved)}")
        self.demo.show(f"ax deny task {denied} --reason 'we have enough of these'")
        completed = await self.until(names, is_completed, f"all {count} have completed")
        check(self.fixed_branches() == {FIRST, *approved}, f"{len(approved)} have pushed, and {denied} has not")
        self.check_usage(completed)
        self.demo.ax("usage --by label:team")
        check(0 < self.most_sandboxes <= SLOTS, f"at most {SLOTS} sandboxes were seen at once")

    def check_usage(self, tasks: list[Task]) -> None:
        usages = [task.status.usage for task in tasks]
        counted = {usage and (usage.requests, usage.prompt_tokens + usage.completion_tokens) for usage in usages}
        served = {self.outside.calls_by(task.metadata.name) for task in tasks}
        check(
            counted == {(CALLS, CALLS * TOKENS_A_CALL)} and served == {CALLS},
            f"Roost counted what the model served: {CALLS} calls and {CALLS * TOKENS_A_CALL} tokens an agent",
        )


async def tell(demo: Demo, outside: Outside, options: argparse.Namespace) -> None:
    settings = demo.client_settings()
    async with await Client.connect(settings["AX_SERVER"], settings["AX_TOKEN"]) as client:
        story = Story(demo, client, outside)
        print("\nOne agent" + (", on the OpenAI Agents SDK" if options.framework else ""))
        if options.framework:
            await story.start_with_framework()
        else:
            story.start()
        await story.one_agent()
        if options.agents:
            print(f"\n{options.agents} such agents on {SLOTS} slots")
            await story.many_agents(options.agents)
    print("\nEvery check passed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=10, help="how many share the slots; 0 for none (default: 10)")
    parser.add_argument("--framework", action="store_true", help="run the first agent on the OpenAI Agents SDK")
    parser.add_argument("--port", type=int, help="the first of the stack's ports (default: free ones)")
    options = parser.parse_args()
    if options.agents and options.agents <= SLOTS:
        parser.error(f"--agents must be 0, or more than the {SLOTS} slots")
    need_root("demo-agent")
    with (
        tempfile.TemporaryDirectory(prefix="roost-demo-outside-") as scratch,
        serving(Path(scratch)) as outside,
        chdir(scratch),
    ):
        os.environ.pop("ROOST_EGRESS_PROXY", None)
        os.environ.update(outside.settings)
        with own_stack(options.port, f"--slots {SLOTS}") as demo:
            asyncio.run(tell(demo, outside, options))


if __name__ == "__main__":
    main()
