"""Sandboxes in a worker's directory, and the mark that says whose each one is."""

import asyncio
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from roost_domain.events import Record
from roost_domain.tasks.state import TaskState
from roost_platform.snapshots.manifest import Shape
from roost_worker.sandbox.runsc import Sandbox, remove

_MARK = "actor.json"


class Mark(Record):
    format: Literal[1] = 1
    atespace: str
    name: str
    task_id: str
    epoch: int
    shape: Shape


def directory(worker_dir: Path) -> Path:
    return worker_dir / "sandboxes"


def mark(sandbox: Sandbox, state: TaskState) -> None:
    record = Mark(atespace=state.atespace, name=state.name, task_id=state.id, epoch=state.epoch, shape=sandbox.shape)
    (sandbox.directory / _MARK).write_text(record.model_dump_json())


def read_mark(sandbox_dir: Path) -> Mark | None:
    """None for a spare."""
    try:
        return Mark.model_validate_json((sandbox_dir / _MARK).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


def find(worker_dir: Path) -> list[Path]:
    return sorted(directory(worker_dir).glob("roost-*"))


def destroy(worker_dir: Path) -> None:
    """For a worker that is not running. Whatever its sandboxes held is lost."""
    for sandbox_dir in find(worker_dir):
        asyncio.run(remove(sandbox_dir))
