"""Tasks on a stack, driven through its API and router."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import CompletedProcess

import yaml

from roost.client import Client
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
COUNTER = yaml.safe_load((EXAMPLES / "counter.yaml").read_text())["spec"]["command"]
SLEEP = "curl -sS -X POST $AX_METADATA_URL/metadata/v1alpha1/ax/sleep"


class TaskHandle:
    def __init__(self, stack, name, atespace="default"):
        self.stack = stack
        self.name = name
        self.atespace = atespace
        self.actor = f"{atespace}/{name}"
        self.path = f"/v1/atespaces/{atespace}/tasks/{name}"

    def apply(self, **spec):
        response = self.stack.api("PUT", self.path, {"metadata": {"name": self.name}, "spec": spec})
        assert response.status in (200, 201), response.text
        return self

    @property
    def status(self):
        response = self.stack.api("GET", self.path)
        assert response.status == 200, response.text
        return response.json()["status"]

    def condition(self, kind="Ready"):
        return next((each for each in self.status["conditions"] if each["type"] == kind), None)

    def wait(self, timeout=150, **wanted):
        """Until the status has these values. `reason` is the Ready condition's."""

        seen = {}

        def check():
            status = self.status
            ready = next(each for each in status["conditions"] if each["type"] == "Ready")
            seen.clear()
            seen.update(status, reason=ready["reason"])
            return {key: seen.get(key) for key in wanted} == wanted

        try:
            eventually(check, timeout)
        except AssertionError:
            raise AssertionError(f"{self.actor} never had {wanted}: {seen}") from None
        return seen

    def ready(self):
        self.wait(reason="TaskRunning")
        return self

    def act(self, action):
        response = self.stack.api("POST", f"{self.path}/{action}", timeout=540)
        assert response.status in (200, 202), response.text
        return response.json()["status"]

    def delete(self):
        assert self.stack.api("DELETE", self.path).status == 202
        eventually(lambda: self.stack.api("GET", self.path).status == 404)

    def get(self, path="/"):
        response = self.stack.request(self.actor, path)
        assert response.status == 200, response.text
        return response.text.strip()

    def count(self):
        return int(self.get())

    def exec(self, *argv, timeout=400):
        """As `ax ssh` would, but without the second that it takes to start."""

        async def run():
            async with await Client.connect(self.stack.server, self.stack.token, self.atespace) as client:
                return await client.exec_task(self.name, argv, timeout=timeout)

        with ThreadPoolExecutor(1) as pool:  # The test's own thread may have an event loop.
            done = pool.submit(asyncio.run, run()).result()
        return CompletedProcess(argv, done.exit_code, done.stdout.decode(), done.stderr.decode())

    def sh(self, script, check=True):
        done = self.exec("sh", "-c", script)
        assert not (check and done.returncode), done
        return done.stdout.strip() if check else done

    def logs(self):
        return self.stack.api("GET", f"{self.path}/logs").text

    def events(self):
        """Oldest first."""
        return self.stack.api("GET", f"{self.path}/events?limit=1000").json()["items"][::-1]

    def event_types(self):
        return [event["type"] for event in self.events()]

    def sandboxes(self):
        """The directories of the sandboxes that run this task, on any worker."""
        found = []
        for mark in self.stack.dir.glob("workers/*/sandboxes/*/actor.json"):
            try:
                owner = json.loads(mark.read_text())
            except (FileNotFoundError, ValueError):
                continue
            if (owner["atespace"], owner["name"]) == (self.atespace, self.name):
                found.append(mark.parent)
        return found


def counter(stack, name="counter", atespace="default", **spec):
    return TaskHandle(stack, name, atespace).apply(command=COUNTER, **spec)


def shell_task(stack, script, name="task", atespace="default", **spec):
    return TaskHandle(stack, name, atespace).apply(command=["sh", "-c", script], **{"debug": True} | spec)


def wait_for_golden(stack):
    """A new worker takes a snapshot of its own in the background."""
    eventually(lambda: list(stack.dir.glob("workers/*/snapshots/golden-*/snapshot.json")))


def limits(**values):
    return {"limits": {key.replace("_", "-"): value for key, value in values.items()}}


def forget_local_snapshots(stack):
    """So that the next wake must use the store."""
    for path in stack.dir.glob("workers/*/snapshots/*/*.img"):
        path.unlink()
