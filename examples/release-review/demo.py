"""A release passes through tasks, a contract and the inbox, and one trace shows all of it.

Run it as root with `./bootstrap demo-all`. It uses a stack of its own in a temporary directory, and removes it
afterwards.
"""

import argparse
import asyncio
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from examples.harness import Demo, Failure, check, live_sandboxes, need_root, own_stack, quote, timed
from examples.sdk_archive import pack_sdk
from roost.client import Client
from roost.relay import RelayClient
from roost_cli.operator.config import Launch
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import Layout
from roost_domain.errors import RoostError
from roost_worker.actors.leftovers import read_mark

from .release import FIXES, HERE, TASK_QUEUE
from .trace_checks import check_trace

ID = "release"
ASLEEP = ("asleep", "elsewhere")
_WAIT_SECONDS = 300


async def until(holds, title: str, patience: float | None = _WAIT_SECONDS):
    """The first true value of `await holds()`."""
    with timed(title), suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while not (value := await holds()):
                await asyncio.sleep(0.2)
            return value
    raise Failure(f"Waited in vain until {title}.")


class Story:
    def __init__(self, demo: Demo, client: Client, relay: RelayClient) -> None:
        self.demo = demo
        self.client = client
        self.relay = relay
        self.atespace = relay.atespace

    def show(self, line: str) -> str:
        with timed(line):
            printed = self.demo.run(*shlex.split(line), "-a", self.atespace)
        quote(printed)
        return printed

    @contextmanager
    def worker(self, settings: dict[str, str]) -> Iterator[None]:
        env = os.environ | {name: settings[name] for name in ("AX_SERVER", "AX_TOKEN", "RELAY_NODE")}
        module = f"{__package__}.release"
        with subprocess.Popen([sys.executable, "-m", module, self.atespace], env=env) as process:
            print(f"{'':10}  python -m {module} & (the worker, and the author agent)")
            try:
                yield
            finally:
                process.kill()

    async def sleeps(self, *names: str) -> bool:
        return all([(await self.client.get_task(name)).status.tier in ASLEEP for name in names])

    async def hire_reviewer(self) -> None:
        async def has_joined() -> bool:
            return any(each.task == "reviewer" and each.status != "left" for each in await self.relay.members())

        async def joins() -> bool:
            if (await self.client.get_task("reviewer")).status.phase == "Failed":
                raise Failure(f"The reviewer has failed:\n{(await self.client.get_task_logs('reviewer')).decode()}")
            return await has_joined()

        manifest = (HERE / "reviewer.yaml").read_text()
        if not await has_joined():
            # On a busy machine, so short an `idle` could put it to sleep before it has joined.
            wakeful = yaml.safe_load(manifest)
            wakeful["spec"]["idle"] = {"freezeAfter": "never", "sleepAfter": "never"}
            with timed("start the reviewer, and copy the SDK in"), tempfile.TemporaryDirectory() as directory:
                await self.client.apply(yaml.safe_dump(wakeful))
                pack_sdk(archive := Path(directory, "app.tar"), HERE / "reviewer.py", "reviewer.py")
                await self.client.copy_to_task("reviewer", archive, "/app.tar")
                unpack = "mkdir /new && tar -xf /app.tar -C /new && rm /app.tar && mv /new /app"
                self.demo.run("ax", "ssh", "-a", self.atespace, "reviewer", "--", "sh", "-c", unpack)
            await until(joins, "it has joined")
            await self.client.apply(manifest)
        self.show(f"relay-cli intents apply {shlex.quote(os.path.relpath(HERE / 'intent.yaml'))}")
        await until(lambda: self.sleeps("reviewer"), "the reviewer is asleep")
        self.show("relay-cli members")

    async def reach_inbox(self) -> str:
        """Gives the approval's id."""

        async def asked():
            run = await self.client.get_workflow_handle(ID).describe()
            if run.status != "Running":
                raise Failure(f"The run is {run.status}:\n{self.show(f'ax workflow describe {ID}')}")
            return [each for each in await self.client.list_approvals() if each.spec.asker.id == run.run_id]

        self.show(f"""ax workflow start Release '"1.10"' --id {ID} --task-queue {TASK_QUEUE}""")
        (approval,) = await until(asked, "the run waits in the inbox")
        self.show(f"ax describe approval {approval.metadata.name}")
        details = approval.spec.details
        check(not details["passed_before"], "the project's tests failed in the coder's sandbox")
        check(details["passed_with"] == {"as-float": False, "by-parts": True}, "they pass in one of its two forks")
        check(details["review"]["files"] == ["versions.py"], "the reviewer woke, and read that fork's patch")

        run = approval.spec.asker.id
        tasks = ["reviewer", *(f"{name}-{run[:12]}" for name in ("coder", *FIXES))]

        async def all_sleep() -> bool:
            marks = filter(None, map(read_mark, live_sandboxes(self.demo.directory)))
            held = [mark for mark in marks if mark.atespace == self.atespace and mark.name in tasks]
            return not held and await self.sleeps(*tasks)

        await until(all_sleep, "all four tasks sleep, and none has a sandbox")
        self.show("ax get tasks")
        return approval.metadata.name

    async def decide(self, approval: str, *, wait: bool) -> None:
        async def is_decided() -> bool:
            return (await self.client.get_approval(approval)).status.phase != "Pending"

        if wait:
            print(f"\nDecide in the console's inbox: {self.demo.run('roost', 'console')}\n")
            await until(is_decided, "a person has decided", patience=None)
        else:
            self.show(f"ax approve workflow {ID} --reason 'the review is clean'")
        async with asyncio.timeout(_WAIT_SECONDS):
            result = await self.client.get_workflow_handle(ID).result()
        decision = (await self.client.get_approval(approval)).status
        if decision.approved:
            quote(result["notes"])
            is_right = result["released"] and "int(part)" in result["notes"] and decision.decided_by in result["notes"]
            check(is_right, "the winning fork woke, and made the release")
        else:
            check(not result["released"], "nothing was released")


async def tell(demo: Demo, atespace: str, *, wait: bool) -> None:
    settings = Launch.load(Layout(demo.directory)).client_settings()
    async with (
        await Client.connect(settings["AX_SERVER"], settings["AX_TOKEN"], atespace) as client,
        RelayClient(settings["RELAY_NODE"], settings["AX_TOKEN"], atespace=atespace) as relay,
    ):
        story = Story(demo, client, relay)
        with story.worker(settings):
            print("\nA reviewer joins, and falls asleep")
            await story.hire_reviewer()
            print("\nA workflow tries two fixes, has the better one reviewed, and asks a person")
            approval = await story.reach_inbox()
            print("\nThe person decides")
            await story.decide(approval, wait=wait)
        print("\nOne trace shows all of it")
        story.show(f"ax trace workflow/{ID}")
        trace = await client.trace(f"workflow/{ID}")
        wake = check_trace(trace)
        print("\nWhy did the reviewer wake?")
        story.show(f"ax trace --why {wake.span_id}")
    print("\nEvery check passed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wait", action="store_true", help="let a person decide in the console's inbox")
    parser.add_argument("-a", "--atespace", default="default")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--port", type=int, help="the first of the stack's ports (default: free ones)")
    where.add_argument("--dir", type=Path, help="use the stack that is up in this directory, and leave the tasks in it")
    options = parser.parse_args()
    need_root("demo-all")
    sys.stdout.reconfigure(line_buffering=True)
    try:
        if options.dir:
            stack = Demo(options.dir.resolve(), Launch.load(Layout(options.dir)).config.port)
            asyncio.run(tell(stack, options.atespace, wait=options.wait))
            return
        with own_stack(options.port) as demo:
            asyncio.run(tell(demo, options.atespace, wait=options.wait))
            if options.wait and sys.stdin.isatty():
                input("Look around in the console, then press Enter to remove the stack. ")
    except (Failure, OperatorError, RoostError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
