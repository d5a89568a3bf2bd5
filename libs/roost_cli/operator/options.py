"""Options that several commands share, and how answers are printed."""

import json
import shlex
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from roost_cli.ax.output import table
from roost_cli.operator.errors import OperatorError
from roost_domain.units import parse_seconds


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Dir = Annotated[
    Path | None,
    typer.Option("--dir", file_okay=False, help="The stack's directory. Default: $ROOST_DIR, else ~/.roost."),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")]


def seconds(flag: str, duration: str) -> float:
    try:
        return parse_seconds(duration)
    except ValueError as error:
        raise OperatorError(f"{flag}: {error}") from None


def print_exports(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Plain columns that are never cut to fit, so that scripts can read them."""
    print("\n".join(table(headings, rows)))
