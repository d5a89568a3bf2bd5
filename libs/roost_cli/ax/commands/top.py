"""`ax top`: the workers, and what each actor in a slot uses. Like `ax get`, it needs the standard library alone."""

import json
import sys
import time
from argparse import Namespace

from roost._wire import resource_path
from roost_cli.ax import flags
from roost_cli.ax.fleet_view import WORKER
from roost_cli.ax.output import Json, as_json, listing, table, warn
from roost_cli.ax.reader import Reader
from roost_domain.units import format_bytes

_REFRESH_SECONDS = 2
_CLEAR_SCREEN = "\x1b[H\x1b[J"
_ACTOR_HEADINGS = ("NAME", "ATESPACE", "WORKER", "TIER", "CPU", "MEMORY", "DISK", "IDLE", "REQUESTS")


def configure(parser: flags.Parser) -> None:
    parser.add_argument("-A", "--all-atespaces", action="store_true", help="show the actors of every atespace")
    flags.add_json_output(parser)
    parser.add_argument("-w", "--watch", action="store_true", help=f"refresh every {_REFRESH_SECONDS} s")


def run(args: Namespace) -> None:
    flags.check_selection(args, [])
    reader, path = Reader(args.server), resource_path("top", None if args.all_atespaces else flags.atespace(args))
    while True:
        top = reader.get(path)
        if args.output:
            text = json.dumps(top) + "\n" if args.watch else as_json(top)
        elif args.watch:
            text = _CLEAR_SCREEN + _tables(top) if sys.stdout.isatty() else _tables(top) + "\n"
        else:
            text = _tables(top)
        print(text, end="", flush=True)
        for warning in top["warnings"]:
            warn(warning)
        if not args.watch:
            return
        time.sleep(_REFRESH_SECONDS)


def _tables(top: Json) -> str:
    actors = [_actor_row(actor) for actor in sorted(top["actors"], key=lambda actor: -actor["millicores"])]
    parked = f"Parked: {top['parked']['actors']} actor(s), {top['parked']['requests']} request(s)"
    return "\n".join([*listing(WORKER.columns, top["workers"]), parked, "", *table(_ACTOR_HEADINGS, actors), ""])


def _actor_row(actor: Json) -> list[object]:
    idle = actor.get("idleSeconds")
    return [
        *(actor[key] for key in ("name", "atespace", "worker", "tier")),
        f"{actor['millicores']}m",
        format_bytes(actor["memoryBytes"]),
        format_bytes(actor["diskBytes"]),
        None if idle is None else f"{idle:.0f}s",
        actor["requests"],
    ]
