"""`ax workflow list`. Like `ax get`, it needs the standard library alone."""

from argparse import Namespace

from roost._wire import resource_path
from roost_cli.ax import flags
from roost_cli.ax.output import as_json, as_yaml, listing
from roost_cli.ax.reader import Reader
from roost_cli.ax.workflow_view import COLUMNS, WIDE_COLUMNS
from roost_domain.errors import InvalidError

STATUSES = ("Running", "Completed", "Failed", "Cancelled", "Terminated", "TimedOut", "ContinuedAsNew")
_SPELLINGS = {status.lower(): status for status in STATUSES}


def configure(parser: flags.Parser) -> None:
    add = parser.add_argument
    add("-A", "--all-atespaces", action="store_true", help="look in every atespace")
    add("--status", help=f"one of {', '.join(STATUSES)}")
    add("--stalled", action="store_true", help="only runs that wait for fixed code")
    add("--id", help="only the runs of this workflow id")
    add("--type", help="only the runs of this workflow")
    add("-q", "--task-queue", metavar="QUEUE", help="only the runs on this task queue")
    add("--limit", type=int, metavar="N", help="only the newest N (default: all)")
    flags.add_output(parser)


def run(args: Namespace) -> None:
    flags.check_selection(args, [])
    status = None if args.status is None else _SPELLINGS.get(args.status.lower())
    if args.status is not None and status is None:
        raise InvalidError(flags.unknown("status", args.status, STATUSES))
    if args.limit is not None and args.limit < 1:
        raise InvalidError("--limit must be at least 1")
    path = resource_path("workflows", None if args.all_atespaces else flags.atespace(args))
    named = {"workflowId": args.id, "workflowType": args.type, "taskQueue": args.task_queue}
    runs = Reader(args.server).items(path, {"status": status, "stalled": args.stalled or None, **named}, args.limit)
    if args.output in ("json", "yaml"):
        print((as_json if args.output == "json" else as_yaml)({"items": runs}), end="", flush=True)
        return
    columns = {**COLUMNS, **(WIDE_COLUMNS if args.output == "wide" else {})}
    print("\n".join(listing(columns, runs)), flush=True)
