"""What the commands that use the SDK share: connecting, reading manifests, and acting on several resources."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from roost.client import Client
from roost_cli.ax import flags
from roost_cli.ax.kind import Kind
from roost_cli.ax.kinds import task_names
from roost_cli.ax.output import complain, say, warn
from roost_cli.ax.task_view import TASK
from roost_domain.errors import InvalidError, RoostError
from roost_domain.manifests import MAX_BYTES, Resource, parse_manifest

_AT_ONCE = 16


class Target(NamedTuple):
    kind: Kind
    atespace: str
    name: str


async def connect(args: Namespace) -> Client:
    return await Client.connect(args.server, atespace=flags.atespace(args))


def read_manifests(args: Namespace) -> list[Resource]:
    """The resources of every `-f`, or the problems of every one."""
    resources, problems = [], []
    for path in args.files:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            source = file.read(MAX_BYTES + 1)
        try:
            resources += parse_manifest(source, atespace=args.atespace)
        except RoostError as error:
            problems += [f"{'standard input' if path == '-' else path}: {line}" for line in error.message.split("\n")]
    if problems:
        heading = [f"{len(problems)} problems; nothing was changed"] if len(problems) > 1 else []
        raise InvalidError("\n".join(heading + problems))
    return resources


async def select(client: Client, args: Namespace, kind: Kind, names: list[str]) -> list[Target]:
    """The resources that were named, or that `-l` picks."""
    flags.check_selection(args, names)
    if names:
        return [Target(kind, client.atespace, name) for name in dict.fromkeys(names)]
    if not args.selector:
        raise InvalidError(f"name a {kind.singular}, or select some with -l")
    assert kind.select
    found = await kind.select(client)(selector=flags.selector(args), all_atespaces=args.all_atespaces)
    if not found:
        warn(f"no {kind.plural} match {flags.selector(args)!r}")
    return [Target(kind, each.metadata.atespace, each.metadata.name) for each in found]


async def for_each(
    targets: list[Target], act: Callable[[Target], Awaitable[object]], done: str, *, at_once: int = _AT_ONCE
) -> int:
    """Acts on several at once and reports in order. One failure does not stop the rest, but makes the exit code 1."""
    turns = asyncio.Semaphore(at_once)

    async def attempt(target: Target) -> RoostError | None:
        async with turns:
            try:
                await act(target)
            except RoostError as error:
                return error
            return None

    attempts = [asyncio.create_task(attempt(target)) for target in targets]
    code = 0
    try:
        for target, outcome in zip(targets, attempts, strict=True):
            label = target.kind.label(target.name)
            if error := await outcome:
                complain(error.message if len(targets) == 1 else f"{label}: {error.message}")
                code = 1
            else:
                say(f"{label} {done}")
    finally:
        for outcome in attempts:
            outcome.cancel()
    return code


def add_task_selection(parser: flags.Parser) -> None:
    parser.add_argument("words", nargs="*", metavar="[task] NAME", help="one task, or `task` and several")
    flags.add_selection(parser)
    flags.add_timeout(parser)


async def select_tasks(client: Client, args: Namespace) -> list[Target]:
    return await select(client, args, TASK, task_names(args.words, selecting=bool(args.selector)))


async def change_tasks(args: Namespace, method: Callable[..., Awaitable[object]], done: str, **options: object) -> int:
    """Call a method of the client on each selected task."""
    async with await connect(args) as client:
        return await for_each(
            await select_tasks(client, args),
            lambda task: method(client, task.name, atespace=task.atespace, timeout=args.timeout, **options),
            done,
        )
