"""One kind of aggregate as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Generic

from roost_domain.events import Aggregate, S

# Lists come in the same order whatever the database's locale.
NAME = 'text COLLATE "C" NOT NULL'
_EPOCH = datetime.fromtimestamp(0, UTC)


def micros(time: datetime) -> int:
    """A time as a column that a page token can hold exactly."""
    return (time - _EPOCH) // timedelta(microseconds=1)


@dataclass(frozen=True)
class View(Generic[S]):
    """A table with a row for each aggregate of one kind, for as long as it lives."""

    aggregate: Aggregate[S]
    table: str
    columns: dict[str, str]
    """Besides `subject` and `state`, which every view has."""
    indexes: tuple[str, ...]
    row: Callable[[S], dict[str, object]]

    @property
    def definition(self) -> str:
        columns = ", ".join(f"{name} {kind}" for name, kind in self.columns.items())
        table = f"CREATE TABLE roost.{self.table} (subject text PRIMARY KEY, state jsonb NOT NULL, {columns});"
        return table + "".join(f"CREATE INDEX ON roost.{self.table} {index};" for index in self.indexes)

    @property
    def upsert(self) -> str:
        """Takes what `values` gives."""
        names = ["subject", "state", *self.columns]
        places = ", ".join(f"${number}" for number in range(1, len(names) + 1))
        changes = ", ".join(f"{name} = excluded.{name}" for name in names[1:])
        return (
            f"INSERT INTO roost.{self.table} AS old VALUES ({places}) "
            f"ON CONFLICT (subject) DO UPDATE SET {changes} WHERE old.state <> excluded.state"
        )

    def values(self, subject: str, state: S) -> list[object]:
        row = self.row(state)
        return [subject, state.model_dump_json(), *(row[name] for name in self.columns)]
