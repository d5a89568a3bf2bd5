"""`ax fork`. It returns once the copy exists, which then starts like any new task."""

from argparse import Namespace

from roost_cli.ax import flags
from roost_cli.ax.acting import connect
from roost_cli.ax.kinds import task_name
from roost_cli.ax.output import say
from roost_cli.ax.task_view import TASK


def configure(parser: flags.Parser) -> None:
    parser.add_argument("words", nargs="+", metavar="[task] NAME", help="the task to copy")
    parser.add_argument("copy", metavar="COPY", help="the copy's name")
    flags.add_timeout(parser)


async def run(args: Namespace) -> None:
    name, copy = task_name(args.words), task_name([args.copy])
    async with await connect(args) as client:
        await client.fork_task(name, copy, timeout=args.timeout)
    say(f"{TASK.label(copy)} forked from {name}")
