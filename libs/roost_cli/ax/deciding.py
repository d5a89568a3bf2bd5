"""What `ax approve` and `ax deny` share. Nothing is decided unless every name stands for exactly one approval."""

from argparse import Namespace
from collections.abc import Awaitable, Callable

from roost.client import Client
from roost_cli.ax import flags
from roost_cli.ax.acting import Target, connect, for_each
from roost_cli.ax.approval_view import APPROVAL
from roost_cli.ax.kinds import is_workflow, kind_and_names
from roost_cli.ax.task_view import TASK
from roost_domain.errors import ConflictError, InvalidError, NotFoundError

_KIND_WORDS = (APPROVAL.singular, APPROVAL.plural, TASK.singular, TASK.plural)


def add_decision(parser: flags.Parser) -> None:
    parser.add_argument(
        "words", nargs="+", metavar="ID | task NAME | workflow ID", help="approvals, or what waits for them"
    )
    parser.add_argument("--reason", default="", help="why; it is recorded, and the asker is told")


async def decide(args: Namespace, method: Callable[..., Awaitable[object]], done: str, **options: object) -> int:
    """Call a method of the client on each approval that was named."""
    find, names = _named(args.words)
    if not names:
        raise InvalidError("give an approval's id, `task NAME` or `workflow ID`; `ax get approvals` lists what waits")
    async with await connect(args) as client:
        ids = [await find(client, name) for name in names] if find else names
        targets = [Target(APPROVAL, client.atespace, each) for each in dict.fromkeys(ids)]
        return await for_each(targets, lambda each: method(client, each.name, reason=args.reason, **options), done)


def _named(words: list[str]) -> tuple[Callable[[Client, str], Awaitable[str]] | None, list[str]]:
    """The names, and how to find each one's approval unless they are approvals' ids."""
    first, slash, _ = words[0].partition("/")
    if is_workflow(first):
        return _awaited_by_workflow, [word.removeprefix(f"{first}/") for word in words] if slash else words[1:]
    kind, names = kind_and_names(words) if slash or first.lower() in _KIND_WORDS else (APPROVAL, words)
    return _awaited_by_task if kind is TASK else None, names if kind in (APPROVAL, TASK) else []


async def _awaited_by_task(client: Client, name: str) -> str:
    return _only(f"task {name!r}", [each.metadata.name for each in await client.list_approvals(task=name)])


async def _awaited_by_workflow(client: Client, id: str) -> str:
    steps = (await client.get_workflow_handle(id).describe()).steps
    return _only(f"workflow {id!r}", [each.approval_id for each in steps if each.approval_id])


def _only(who: str, ids: list[str]) -> str:
    if not ids:
        raise NotFoundError(f"{who} waits for no approval; `ax get approvals --all` shows the decided ones")
    if len(ids) > 1:
        raise ConflictError(f"{who} waits for {len(ids)} approvals; name one by its id: {', '.join(ids)}")
    return ids[0]
