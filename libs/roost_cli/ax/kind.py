"""How `ax` shows and handles one kind of resource."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from roost_cli.ax.output import Columns, Json

if TYPE_CHECKING:
    from roost.client import Client
    from roost_domain.manifests import Resource

GROUP = ".ax.io"


class Kind(NamedTuple):
    singular: str
    plural: str
    columns: Columns
    wide_columns: Columns = {}
    in_atespace: bool = True
    only_listed: bool = False
    """It takes no names and no selector."""
    lists_open_only: bool = False
    """Its list leaves out what is over, unless `--all` is given."""
    describe: Callable[[Json], list[str]] | None = None
    delete: Callable[["Client"], Callable[..., Awaitable[None]]] | None = None
    select: Callable[["Client"], Callable[..., Awaitable[Sequence["Resource"]]]] | None = None
    notable_event: str | None = None
    """`describe` shows the last few events of this type, however many others came after them."""

    def label(self, name: str) -> str:
        return f"{self.singular}{GROUP}/{name}"
