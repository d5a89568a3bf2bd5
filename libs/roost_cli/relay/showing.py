"""What commands print. Agents and modules choose much of this text, so every line goes through `say`."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from roost_cli.ax.output import NONE, as_json, cell, say, table

M = TypeVar("M", bound=BaseModel)
_EPOCH = datetime.fromtimestamp(0, UTC)


def show(args: Namespace, data: object, lines: Iterable[str]) -> None:
    if args.output == "json":
        print(as_json(to_jsonable_python(data)), end="", flush=True)
    else:
        for line in lines:
            say(line)


def show_list(args: Namespace, items: Sequence[M], header: Sequence[str], row: Callable[[M], Sequence[object]]) -> None:
    show(args, {"items": items}, table(header, [row(each) for each in items]))


def fields(values: Mapping[str, object]) -> list[str]:
    """Those that are None or empty are left out."""
    shown = {f"{name}:": cell(value) for name, value in values.items() if value not in (None, "")}
    width = max(map(len, shown), default=0)
    return [f"{name:{width}}  {value}" for name, value in shown.items()]


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def settings(values: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={compact(value)}" for key, value in sorted(values.items())) or NONE


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def moment(millis: int) -> str:
    try:
        return (_EPOCH + timedelta(milliseconds=millis)).isoformat(timespec="seconds").replace("+00:00", "Z")
    except OverflowError:  # A module may set any deadline.
        return "after the year 9999"
