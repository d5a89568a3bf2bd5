"""`ax watch`: a line per change, until the task is Ready, Completed or Failed."""

from argparse import Namespace
from contextlib import aclosing
from datetime import datetime

from roost_cli.ax import flags, task_view
from roost_cli.ax.acting import connect
from roost_cli.ax.kinds import task_name
from roost_cli.ax.output import say
from roost_cli.ax.task_view import TASK
from roost_domain.errors import ConflictError


def configure(parser: flags.Parser) -> None:
    parser.add_argument("words", nargs="+", metavar="[task] NAME", help="the task")


async def run(args: Namespace) -> None:
    name, shown = task_name(args.words), None
    async with await connect(args) as client, aclosing(client.watch_task(name)) as changes:
        async for change in changes:
            if change.action == "DELETED":
                break
            status, line = change.task.status, task_view.progress(change.task.to_json())
            if line != shown:
                say(f"{datetime.now().astimezone():%H:%M:%S} {TASK.label(name)} {line}")
                shown = line
            if status.phase == "Failed":
                raise ConflictError(f"task {name!r} failed; `ax describe task` and `ax logs` say more")
            if status.phase == "Completed" or (status.phase == "Running" and status.ready):
                return
    raise ConflictError(f"task {name!r} was deleted")
