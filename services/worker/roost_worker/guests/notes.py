"""What the worker must remember along with a sandbox's memory. It goes into each snapshot, and comes back with it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

_FILE = "notes.json"


class Notes:
    """Each feature keeps to one key, and to a bound on size. They are on disk too, for a worker that restarts."""

    def __init__(self, sandbox_dir: Path, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self._path = sandbox_dir / _FILE
        if values:
            self._write()

    @classmethod
    def left_in(cls, sandbox_dir: Path) -> Self:
        notes = cls(sandbox_dir, {})
        if notes._path.exists():
            notes.values = json.loads(notes._path.read_bytes())
        return notes

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def set(self, key: str, value: Any) -> None:
        self.values[key] = json.loads(json.dumps(value))  # As it will come back from a snapshot.
        self._write()

    def _write(self) -> None:
        fresh = self._path.with_suffix(".new")
        fresh.write_text(json.dumps(self.values))
        fresh.rename(self._path)
