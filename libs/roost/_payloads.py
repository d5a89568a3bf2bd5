"""Arguments and results as JSON, and back into the types that a function's annotations name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import cached_property, lru_cache
from typing import Any, TypeVar, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json, to_jsonable_python

from roost_domain.errors import InvalidError
from roost_domain.workflows.limits import measure

M = TypeVar("M", bound=BaseModel)
UNSET: Any = object()
BAD_ANNOTATION = "bad_annotation"
"""The code of an error in the function that takes a value, where no value would have done."""
_CONFIG = ConfigDict(val_json_bytes="base64")


def encode(value: object, what: str) -> Any:
    try:
        plain = to_jsonable_python(value, bytes_mode="base64", round_trip=True)
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidError(
            f"{what} cannot be encoded ({error}); pass plain data, a dataclass or a pydantic model", code="bad_payload"
        ) from None
    measure(plain, what)
    return plain


@lru_cache(maxsize=4096)
def _adapter(hint: Any) -> TypeAdapter[tuple[Any]]:
    return TypeAdapter(tuple[hint], config=_CONFIG)  # A model by itself takes no config.


def faults(error: ValidationError, skip: int = 0) -> str:
    """Without the values, which may be private."""
    return "; ".join(
        ": ".join(filter(None, (".".join(map(str, each["loc"][skip:])), each["msg"].removeprefix("Value error, "))))
        for each in error.errors(include_input=False)[:5]
    )


def decode(value: Any, hint: Any, what: str) -> Any:
    """Always through JSON text, so that a live value and a replayed one are the same."""
    try:
        return _adapter(hint).validate_json(to_json([value]))[0]
    except ValidationError as error:
        why, code = faults(error, skip=1), "bad_payload"
    except PydanticUserError:
        why, code = "annotate it with plain data, a dataclass or a pydantic model", BAD_ANNOTATION
    name = hint.__name__ if isinstance(hint, type) else hint
    raise InvalidError(f"{what} is not a valid {name} ({why})", code=code)


def checked(model: type[M], **fields: object) -> M:
    try:
        return model(**fields)
    except ValidationError as error:
        raise InvalidError(faults(error)) from None


def check_options(given: Mapping[str, object], known: type, whose: str) -> None:
    """`known` is a TypedDict."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise InvalidError(f"{whose} has no option {min(unknown)}; use {', '.join(known.__annotations__)}")


def arguments(arg: Any, args: Sequence[Any]) -> Sequence[Any]:
    if isinstance(args, str | bytes) or (arg is not UNSET and args):
        raise InvalidError("pass one argument by itself, or several as a list in args=")
    return args if arg is UNSET else [arg]


def seconds(duration: timedelta | float | None) -> float | None:
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


class Signature:
    """How a workflow, activity, signal or query is called. One that is known only by name takes anything."""

    def __init__(
        self, kind: str, name: str, function: Callable[..., Any] | None = None, *, has_self: bool = True
    ) -> None:
        self._has_self = has_self
        self.kind = kind
        self.name = name
        self.function = function
        self.title = f"{kind} {name!r}"

    @cached_property
    def _hints(self) -> dict[str, Any]:
        try:
            return get_type_hints(self.function, include_extras=True) if self.function else {}
        except NameError as error:
            message = f"the annotations of {self.title} cannot be read ({error}); import that name"
            raise InvalidError(message, code=BAD_ANNOTATION) from None

    @cached_property
    def _parameters(self) -> tuple[list[str], int, str | None]:
        """Their names, how many are required, and the one that takes the rest."""
        if self.function is None:
            return [], 0, "args"
        try:
            every = list(inspect.signature(self.function).parameters.values())
        except ValueError:  # Some built-in functions do not say.
            return [], 0, "args"
        if every and self._has_self and (self.kind != "activity" or every[0].name in ("self", "cls")):
            every.pop(0)
        named = [each for each in every if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        rest = next((each.name for each in every if each.kind == each.VAR_POSITIONAL), None)
        return [each.name for each in named], sum(each.default is each.empty for each in named), rest

    def _check_count(self, count: int) -> None:
        names, required, rest = self._parameters
        if count < required or (count > len(names) and not rest):
            raise InvalidError(f"{self.title} takes ({', '.join(names)}), and was given {count} arguments")

    def encode_args(self, arg: Any, args: Sequence[Any]) -> list[Any]:
        given = arguments(arg, args)
        self._check_count(len(given))
        encoded: list[Any] = encode(list(given), f"the argument list of {self.title}")
        return encoded

    def decode_args(self, args: Sequence[Any]) -> list[Any]:
        self._check_count(len(args))
        names, _, rest = self._parameters
        return [
            decode(value, self._hints.get(name, Any), f"argument {name!r} of {self.title}")
            for name, value in zip([*names, *[rest or ""] * (len(args) - len(names))], args, strict=False)
        ]

    def encode_result(self, result: object) -> Any:
        return encode(result, f"the result of {self.title}")

    def decode_result(self, result: Any, hint: Any = None) -> Any:
        return decode(result, hint or self._hints.get("return", Any), f"the result of {self.title}")
