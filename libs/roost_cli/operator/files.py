"""Private files that are replaced in one step, and JSON documents that carry their format."""

import json
import os
from pathlib import Path
from typing import Any

from roost_cli.operator.errors import OperatorError

FORMAT = 1


def write_private(path: Path, text: str, *, durable: bool = True) -> None:
    """Replace a file in one step, readable by its owner alone."""
    partial = path.with_name(f".{path.name}.new")
    with open(partial, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    partial.rename(path)


def write_document(path: Path, fields: dict[str, Any], *, durable: bool = True) -> None:
    write_private(path, json.dumps({"format": FORMAT, **fields}, indent=2) + "\n", durable=durable)


def read_document(path: Path) -> dict[str, Any] | None:
    """The fields of a file made by `write_document`, if it exists."""
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        version = fields.pop("format")
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path) from error
    if version != FORMAT:
        raise OperatorError(f"{path} has format {version!r}, and this Roost reads format {FORMAT}; upgrade Roost")
    return fields


def damaged(path: Path) -> OperatorError:
    return OperatorError(f"{path} is damaged, or is not Roost's; put back a good copy, or choose another --dir")
