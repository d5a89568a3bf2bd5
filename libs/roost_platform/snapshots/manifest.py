"""What a snapshot is made of, and what it needs in order to run. This is a stored format."""

from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from roost_domain.events import Record
from roost_domain.tasks.spec import Limits

CHUNK_BYTES = 4 * 2**20


class Shape(Record):
    """What a sandbox is built from. A snapshot restores only into the same shape. The first three are artifacts."""

    image: str
    bundle: str
    runsc: str
    limits: Limits

    @property
    def artifacts(self) -> tuple[str, str, str]:
        return self.image, self.bundle, self.runsc


class Origin(Record):
    """Whose snapshot it is, and how things stood."""

    id: str
    atespace: str
    name: str
    task_id: str
    epoch: int
    time: datetime
    shape: Shape
    cpu_features: list[str]
    run: int
    finished: bool
    request: int = 0
    notes: dict[str, JsonValue] = {}
    """What the worker must remember along with the sandbox's memory, by the feature that it belongs to."""


class Chunk(Record):
    sha256: str
    """Of the plain bytes."""
    blob: str
    stored: int
    base: str | None = None
    """The artifact that it was compressed against. Since format 2."""


class File(Record):
    format: Literal[1] = 1
    size: int
    chunks: list[Chunk]


class Manifest(Record):
    format: Literal[1, 2] = 2
    origin: Origin
    files: dict[str, File]

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for file in self.files.values() for chunk in file.chunks]

    @property
    def artifacts(self) -> set[str]:
        return {*self.origin.shape.artifacts, *(chunk.base for chunk in self.chunks if chunk.base)}
