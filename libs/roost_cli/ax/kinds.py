"""The kinds that `ax` knows, and the words that name them. A new kind is a `Kind` in a view, and a row of `KINDS`."""

from roost_cli.ax import config_view
from roost_cli.ax.approval_view import APPROVAL
from roost_cli.ax.flags import unknown
from roost_cli.ax.fleet_view import POOL, WORKER
from roost_cli.ax.kind import GROUP, Kind
from roost_cli.ax.task_view import TASK
from roost_domain.errors import InvalidError

KINDS = (
    TASK,
    *config_view.KINDS,
    APPROVAL,
    POOL,
    WORKER,
    Kind(
        "atespace",
        "atespaces",
        {"NAME": lambda atespace: atespace["name"], "TASKS": lambda atespace: atespace["tasks"]},
        in_atespace=False,
        only_listed=True,
    ),
)
_BY_WORD = {word: kind for kind in KINDS for word in (kind.singular, kind.plural)}


def _lookup(word: str) -> Kind | None:
    return _BY_WORD.get(word.lower().removesuffix(GROUP))


def is_workflow(word: str) -> bool:
    return word.lower().removesuffix(GROUP) in ("workflow", "workflows")


def kind_named(word: str) -> Kind:
    if is_workflow(word):
        raise InvalidError("workflows have commands of their own; run `ax workflow list`, or `ax workflow --help`")
    if (kind := _lookup(word)) is None:
        raise InvalidError(unknown("kind", word, [kind.plural for kind in KINDS]))
    return kind


def kind_and_names(words: list[str]) -> tuple[Kind, list[str]]:
    """From `KIND [NAME...]`, or from `KIND/NAME...` as `ax apply` prints it."""
    if not words:
        raise InvalidError("name a kind, as in `task NAME`")
    if "/" not in words[0]:
        return kind_named(words[0]), words[1:]
    kind = kind_named(words[0].partition("/")[0])
    if any(_lookup(word.partition("/")[0]) is not kind for word in words):
        raise InvalidError(f"write every one as {kind.singular}/NAME")
    return kind, [word.partition("/")[2] for word in words]


def task_names(words: list[str], *, selecting: bool = False) -> list[str]:
    """Where only tasks will do, a single name needs no kind before it."""
    if not words or (len(words) == 1 and "/" not in words[0] and not (selecting and _lookup(words[0]))):
        return words
    kind, names = kind_and_names(words)
    if kind is not TASK:
        raise InvalidError(f"this command works on tasks, not on {kind.plural}")
    return names


def task_name(words: list[str]) -> str:
    names = task_names(words)
    if len(names) != 1:
        raise InvalidError("name exactly one task")
    return names[0]
