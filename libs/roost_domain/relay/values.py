"""JSON that can be signed: every value has one RFC 8785 form, and means the same to every parser."""

import hashlib
import json
import re
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import rfc8785
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from roost_domain.units import format_bytes

MAX_DEPTH = 32
MAX_INTEGER = 2**53 - 1
_LONG_NUMBER = re.compile(rb"[0-9]{16}")

Json = dict[str, Any]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
"""A SHA-256."""


class Form(BaseModel):
    """JSON that users write. Relay spells its keys in snake_case."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def canonical(value: Any) -> bytes:
    """Raises ValueError. `json` is several times faster than `rfc8785`, and for most values spells the same."""
    with suppress(ValueError, TypeError):
        text = _COMPACT.encode(value)
        # The two sort keys differently only beyond ASCII, and `json` would turn other keys into text.
        if text.isascii() and _SAME_NUMBERS.decode(text) == value:
            return text.encode()
    return rfc8785.dumps(value)


def hash_of(value: Any) -> str:
    return hashlib.sha256(canonical(value)).hexdigest()


def check_json(value: Any, max_bytes: int, max_depth: int = MAX_DEPTH) -> None:
    """Raises ValueError unless the value can be signed and stored."""
    _check_depth(value, max_depth)
    try:
        size = len(text := canonical(value))
        if _LONG_NUMBER.search(text):  # 1e20 is spelled out, and so comes back as an integer.
            canonical(json.loads(text))
    except ValueError:
        raise ValueError("it must be JSON, with finite numbers, integers under 2^53 and whole characters") from None
    if size > max_bytes:
        raise ValueError(f"it is over {format_bytes(max_bytes)} as JSON; make it smaller")


def bounded(max_bytes: int) -> AfterValidator:
    def check(value: dict[str, JsonValue]) -> dict[str, JsonValue]:
        check_json(value, max_bytes, MAX_DEPTH // 2)  # It must still fit inside a contract's state.
        return value

    return AfterValidator(check)


def parse_object(data: bytes, max_depth: int = MAX_DEPTH) -> Json:
    """Raises ValueError. A repeated key is refused, since a check and a handler could each read another value."""
    try:
        value = _DECODER.decode(data.decode())
    except RecursionError:
        raise ValueError(f"it is nested more than {max_depth} deep") from None
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    if data.count(b"{") + data.count(b"[") > max_depth:
        _check_depth(value, max_depth)
    return value


def _check_depth(value: Any, max_depth: int) -> None:
    level = [value]
    for _ in range(max_depth):
        inside = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return
    raise ValueError(f"it is nested more than {max_depth} deep")


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("it repeats a key")
    return value


def _not_finite(_: str) -> NoReturn:
    raise ValueError("it holds a number that is not finite")


def _same_integer(text: str) -> int:
    if abs(number := int(text)) > MAX_INTEGER:
        raise ValueError
    return number


def _same_float(text: str) -> float:
    if "e" in text or text.endswith(".0"):
        raise ValueError
    return float(text)


_COMPACT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, sort_keys=True, separators=(",", ":"))
_SAME_NUMBERS = json.JSONDecoder(parse_int=_same_integer, parse_float=_same_float)
_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_not_finite)
