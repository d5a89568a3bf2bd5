"""Process logs. Each process appends to its file itself, so it neither blocks nor dies when the supervisor does."""

import os
from pathlib import Path
from typing import IO

MAX_LOG_BYTES = 8 * 1024 * 1024
_TAIL_BYTES = 4096
_TAIL_LINES = 12


def open_log(path: Path) -> IO[bytes]:
    return open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))


def rotate(path: Path) -> None:
    """Move the end of a full log to NAME.log.1. The writer keeps its file, and can lose a line written meanwhile."""
    if path.stat().st_size <= MAX_LOG_BYTES:
        return
    previous = path.with_name(f"{path.name}.1")
    previous.unlink(missing_ok=True)
    with path.open("r+b") as log:
        log.seek(-MAX_LOG_BYTES, os.SEEK_END)
        try:
            with open_log(previous) as out:
                out.write(log.read(MAX_LOG_BYTES))
                out.write(log.read(MAX_LOG_BYTES))  # What arrived during the copy.
        finally:
            log.truncate(0)


def tail(path: Path) -> str:
    with path.open("rb") as log:
        log.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        lines = log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:]
    return "\n".join([f"The end of {path}:", *(f"  {line}" for line in lines)])
