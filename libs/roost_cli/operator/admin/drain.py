"""`roost drain`, and the same for the supervisor: `python -m roost_cli.operator.admin.drain DIR WORKER drain|undo`."""

import asyncio
import signal
import sys
from contextlib import suppress
from pathlib import Path

from roost.client import Client
from roost_cli.operator.admin.api import call_api
from roost_cli.operator.prctl import end_with_parent
from roost_cli.operator.stack.plan import SNAPSHOT_SECONDS
from roost_cli.operator.terminal import say, step
from roost_domain.errors import NotFoundError, RoostError

_PROGRESS_SECONDS = 0.5
_START_SECONDS = 60


async def drain(client: Client, name: str, seconds: float) -> None:
    begun = await client.drain_worker(name, wait=False)
    for warning in begun.warnings:
        say(f"Warning: {warning}")
    with step(f"Draining {name}, which holds {begun.worker.held} task(s)") as progress:
        draining = asyncio.create_task(client.drain_worker(name, timeout=seconds))
        while not (await asyncio.wait([draining], timeout=_PROGRESS_SECONDS))[0]:
            with suppress(RoostError):  # The drain's own answer says what went wrong.
                worker = await client.get_worker(name)
                progress(f"{worker.held} left, {worker.used} of them in slots")
        draining.result()


async def _undo_once_started(client: Client, name: str) -> None:
    for _ in range(_START_SECONDS * 10):
        with suppress(NotFoundError):
            await client.get_worker(name)
            break
        await asyncio.sleep(0.1)
    await client.undrain_worker(name)


def _main(directory: str, name: str, action: str) -> None:
    # Outliving a killed supervisor, this could drain a worker of the next one.
    end_with_parent(signal.SIGKILL)
    try:
        if action == "drain":
            call_api(Path(directory), lambda client: drain(client, name, SNAPSHOT_SECONDS))
        else:
            call_api(Path(directory), lambda client: _undo_once_started(client, name))
    except RoostError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
