"""Text from a set-up, made fit for an event: short, on one line, and with no credential or control character."""

import re
from collections.abc import Iterable

_STYLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_USER_INFO = re.compile(r"(?<=://)[^/@\s]+@")


def masked(text: str, hidden: Iterable[str]) -> str:
    """The longest first, or a secret that begins with another would show its end."""
    for secret in sorted(filter(None, (each.strip() for each in hidden)), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _one_line(text: str, hidden: Iterable[str]) -> str:
    lines = (line.strip() for line in _USER_INFO.sub("", _STYLE.sub("", masked(text, hidden))).splitlines())
    return "".join(each if each.isprintable() else " " for each in " | ".join(filter(None, lines)))


def beginning(text: str, size: int, hidden: Iterable[str] = ()) -> str:
    line = _one_line(text, hidden)
    return line if len(line) <= size else f"{line[: size - 3]}..."


def ending(text: str, size: int, hidden: Iterable[str] = ()) -> str:
    line = _one_line(text, hidden)
    return line if len(line) <= size else f"...{line[3 - size :]}"
