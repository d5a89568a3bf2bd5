"""What `ax` prints. Text from a server may come from a sandbox, so no control character in it reaches the terminal."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
Columns = Mapping[str, Callable[[Json], object]]
NONE = "<none>"


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str) -> None:
    print(printable(line), flush=True)


def complain(message: str, level: str = "Error") -> None:
    """A message of several lines is indented, so that none of them can pass for a message of its own."""
    print(f"{level}: " + "\n  ".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    complain(message, "Warning")


def cell(value: object) -> str:
    return NONE if value is None or value == "" else printable(str(value))


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    lines = [list(header), *([cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["   ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


def listing(columns: Columns, items: Iterable[Json]) -> list[str]:
    return table(list(columns), [[read(item) for read in columns.values()] for item in items])


def labelled(fields: Mapping[str, object]) -> list[str]:
    return [f"{name + ':':17}{cell(value)}" for name, value in fields.items()]


def section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines)] if lines else []


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def with_age(timestamp: str) -> str:
    return f"{timestamp} ({age(timestamp)} ago)"


def age(timestamp: str | None, now: datetime | None = None) -> str | None:
    if timestamp is None:
        return None
    seconds = max(0, int(((now or datetime.now(UTC)) - datetime.fromisoformat(timestamp)).total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def as_json(data: object) -> str:
    return json.dumps(data, indent=2) + "\n"


def as_json_line(data: object) -> str:
    """Letters stay readable, and what is not printable is escaped in JSON's own way."""
    text = json.dumps(data, ensure_ascii=sys.stdout.encoding.lower() != "utf-8")
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def as_yaml(data: object) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        pass

    def text(dumper: Dumper, value: str) -> yaml.ScalarNode:
        # Only double quotes can escape, and a script reads best as a block.
        style = '"' if not value.replace("\n", "").isprintable() else "|" if "\n" in value else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)

    Dumper.add_representer(str, text)
    # Quotes text such as 1e3, which PyYAML takes for text and YAML 1.2 for a number.
    number = re.compile(r"[-+]?(\.[0-9]+|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]+)?$")
    Dumper.add_implicit_resolver("tag:yaml.org,2002:float", number, list("-+.0123456789"))
    # PyYAML would leave the invisible characters that reorder text as they are.
    dumped = yaml.dump(data, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=2**31)
    return "\n".join(map(printable, dumped.split("\n")))
