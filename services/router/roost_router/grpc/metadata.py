"""What becomes of a call's metadata on its way through, and how a refusal is put. Pure.

Whatever is not named here passes as it came, in order and with its repeats.
"""

import math
import re
from enum import IntEnum
from http import HTTPStatus
from urllib.parse import quote

from roost_domain.errors import InvalidError, RoostError, UnreachableError
from roost_platform.problems import retry_after
from roost_router.access import ROUTERS_OWN, Call, HeadTooLargeError

Fields = list[tuple[bytes, bytes]]
_ERROR, _TIMEOUT, _STATUS = b"roost-error", b"grpc-timeout", b"grpc-status"
_NOT_FOR_TASKS = ROUTERS_OWN | {_TIMEOUT, b"proxy-authorization"}
# A stated length would stop the router from ending a broken response with a status.
_NOT_FOR_CLIENTS = frozenset((_ERROR, b"content-length"))
_NANOSECONDS = {b"n": 1, b"u": 10**3, b"m": 10**6, b"S": 10**9, b"M": 60 * 10**9, b"H": 3600 * 10**9}
_MAX_TIMEOUT_VALUE = 10**8 - 1
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_MAX_MESSAGE = 1024
_FIELD_OVERHEAD = 32


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


_BY_NUMBER = {b"%d" % code: code for code in Code}
_BY_ERROR = {"not_http2": Code.UNIMPLEMENTED, "bad_response": Code.INTERNAL}
_BY_STATUS = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    409: Code.FAILED_PRECONDITION,
    413: Code.RESOURCE_EXHAUSTED,
    415: Code.INVALID_ARGUMENT,
    429: Code.RESOURCE_EXHAUSTED,
    431: Code.RESOURCE_EXHAUSTED,
    502: Code.UNAVAILABLE,
    503: Code.UNAVAILABLE,
    504: Code.DEADLINE_EXCEEDED,
}


class NotGrpcError(RoostError):
    status = 415
    code = "not_grpc"


def size(fields: Fields) -> int:
    """As HTTP/2 counts it."""
    return sum(len(name) + len(value) + _FIELD_OVERHEAD for name, value in fields)


def parse_timeout(text: bytes) -> float:
    # The protocol allows 8 digits, and some clients send more.
    if not (match := re.fullmatch(rb"([0-9]{1,19})([numSMH])", text)):
        raise InvalidError("grpc-timeout is malformed; give digits and a unit, such as 500m")
    return int(match[1]) * _NANOSECONDS[match[2]] / 10**9


def format_timeout(seconds: float) -> bytes:
    """Rounded up, so that the task does not give up before the client."""
    for unit, nanoseconds in _NANOSECONDS.items():
        if (value := max(math.ceil(seconds * 10**9 / nanoseconds), 1)) <= _MAX_TIMEOUT_VALUE:
            return b"%d%s" % (value, unit)
    return b"%dH" % _MAX_TIMEOUT_VALUE


class RequestHead:
    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.traceparent = self._text(b"traceparent")
        self.call = Call.of(self._text, self._text(b":method"), self._text(b":path"))

    def check(self, max_size: int) -> None:
        if size(self._fields) > max_size:
            raise HeadTooLargeError(
                f"the call's metadata is over {max_size} bytes; shorten it, or raise ROOST_MAX_HEAD_BYTES"
            )
        if self.call.method != "POST" or not self._value(b"content-type").startswith(b"application/grpc"):
            raise NotGrpcError("this port takes only gRPC calls; send other requests to AX_ROUTER")

    def timeout(self) -> float | None:
        return parse_timeout(text) if (text := self._value(_TIMEOUT)) else None

    def for_task(self, client_ip: bytes, scheme: bytes, traceparent: str, seconds_left: float | None) -> Fields:
        fields = for_task(self._fields)
        added = {
            _TIMEOUT: b"" if seconds_left is None else format_timeout(seconds_left),
            b"x-forwarded-for": client_ip,
            b"x-forwarded-host": self._value(b":authority"),
            b"x-forwarded-proto": scheme,
            b"traceparent": traceparent.encode(),
        }
        return fields + [(name, value) for name, value in added.items() if value]

    def _value(self, name: bytes) -> bytes:
        """Repeats are joined, so a doubled token or actor is a malformed one."""
        return b",".join(value for key, value in self._fields if key == name)

    def _text(self, name: bytes) -> str:
        return self._value(name).decode("latin-1")


def for_task(fields: Fields) -> Fields:
    return [field for field in fields if field[0] not in _NOT_FOR_TASKS]


def for_client(fields: Fields, max_size: int) -> Fields:
    """A task's head or trailers. Other calls share the client's connection, so nothing doubtful goes there."""
    if size(fields) > max_size:
        raise bad_response(f"its metadata is over {max_size} bytes")
    if not all(re.fullmatch(rb"[2-5][0-9][0-9]", value) for name, value in fields if name == b":status"):
        raise bad_response("its :status is malformed")
    return [field for field in fields if field[0] not in _NOT_FOR_CLIENTS]


def bad_response(why: str) -> RoostError:
    return UnreachableError(f"the task's response cannot be relayed: {why}", code="bad_response")


def code_in(trailers: Fields) -> Code:
    return _BY_NUMBER.get(dict(trailers).get(_STATUS, b""), Code.UNKNOWN)


def code_for(error: RoostError) -> Code:
    return _BY_ERROR.get(error.code) or _BY_STATUS.get(error.status, Code.INTERNAL)


def refusal(error: RoostError, *, with_head: bool) -> Fields:
    # What is not a gRPC client would take 200 for success.
    status = error.status if isinstance(error, NotGrpcError) else HTTPStatus.OK
    head = [(b":status", b"%d" % status), (b"content-type", b"application/grpc")]
    trailers = [
        (_STATUS, b"%d" % code_for(error)),
        (b"grpc-message", quote(error.message[:_MAX_MESSAGE].strip(), _UNESCAPED, errors="replace").encode()),
        (_ERROR, error.code.encode()),
    ]
    if seconds := retry_after(error):
        trailers.append((b"grpc-retry-pushback-ms", b"%d" % math.ceil(seconds * 1000)))
    return head * with_head + trailers
