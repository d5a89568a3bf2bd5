"""What becomes of a message's head on its way through. Pure.

Whatever is not named here passes as it came: spelling, order, repeats and the raw target.
"""

from collections.abc import Iterable
from http import HTTPStatus

import h11

from roost_domain.errors import InvalidError, RoostError
from roost_platform.problems import problem
from roost_router.access import ROUTERS_OWN, Call

Fields = list[tuple[bytes, bytes]]
CLOSE = (b"Connection", b"close")
_UPGRADE = (b"Connection", b"Upgrade")
_ERROR_HEADER = b"Roost-Error"
_HOP_BY_HOP = frozenset(
    (
        b"connection",
        b"keep-alive",
        b"proxy-connection",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"te",
        b"upgrade",
    )
)
_NOT_FOR_TASKS = _HOP_BY_HOP | ROUTERS_OWN
_NOT_FOR_CLIENTS = _HOP_BY_HOP | {_ERROR_HEADER.lower()}
# Were Connection able to strip these, the two sides would disagree on where a message ends.
_FRAMING = frozenset((b"content-length", b"transfer-encoding", b"host"))
_NOT_IN_TRAILERS = _NOT_FOR_TASKS | _NOT_FOR_CLIENTS | _FRAMING


def _by_name(fields: Fields) -> dict[bytes, bytes]:
    """Repeats are joined, so a doubled token or actor is a malformed one."""
    values: dict[bytes, bytes] = {}
    for name, value in fields:
        name = name.lower()
        values[name] = values[name] + b"," + value if name in values else value
    return values


def _words(value: bytes) -> set[bytes]:
    return {word.strip() for word in value.lower().split(b",")}


def _without(fields: Fields, names: Iterable[bytes]) -> Fields:
    dropped = frozenset(names)
    return [field for field in fields if field[0].lower() not in dropped]


class RequestHead:
    def __init__(self, request: h11.Request) -> None:
        self._request = request
        self._fields = request.headers.raw_items()
        self._values = values = _by_name(self._fields)
        self._connection = _words(values.get(b"connection", b""))
        self.is_old = request.http_version == b"1.0"
        self.has_body = b"transfer-encoding" in values or int(values.get(b"content-length", 0)) > 0
        self.traceparent = self._text(b"traceparent")
        self.call = Call.of(self._text, request.method.decode(), request.target.decode())

    def check(self) -> None:
        """Refuse what h11 lets through, but a relay must not."""
        if not self._request.http_version.startswith(b"1.") or self._request.method == b"CONNECT":
            takes = "this port takes HTTP/1.1 and HTTP/1.0 requests, except CONNECT"
            raise InvalidError(f"{takes}; send gRPC to AX_ROUTER_GRPC", code="bad_request")
        if b"transfer-encoding" in self._values and (self.is_old or b"content-length" in self._values):
            raise InvalidError("Transfer-Encoding needs HTTP/1.1, and no Content-Length beside it", code="bad_request")

    def for_task(self, client_ip: bytes, scheme: bytes, traceparent: str) -> h11.Request:
        values = self._values
        fields = _without(self._fields, _NOT_FOR_TASKS | (self._connection - _FRAMING))
        fields.append((b"X-Forwarded-For", client_ip))
        fields.append((b"X-Forwarded-Host", values[b"host"]) if b"host" in values else (b"Host", b"localhost"))
        fields.append((b"X-Forwarded-Proto", scheme))
        if traceparent:
            fields.append((b"traceparent", traceparent.encode()))
        if b"te" in values and b"trailers" in _words(values[b"te"]):
            fields.append((b"TE", b"trailers"))
        if b"upgrade" in self._connection and b"upgrade" in values and not self.is_old:
            fields += [_UPGRADE, *(field for field in self._fields if field[0].lower() == b"upgrade")]
        else:
            fields.append(CLOSE)
        return h11.Request(method=self._request.method, target=self._request.target, headers=fields)

    def _text(self, name: bytes) -> str:
        return self._values.get(name, b"").decode("latin-1")


def _response_fields(response: h11.Response | h11.InformationalResponse) -> Fields:
    fields = response.headers.raw_items()
    values = _by_name(fields)
    dropped = _NOT_FOR_CLIENTS | (_words(values.get(b"connection", b"")) - _FRAMING)
    if response.status_code < 200 or response.status_code == HTTPStatus.NO_CONTENT:
        dropped |= {b"content-length", b"transfer-encoding"}
    elif b"transfer-encoding" in values:
        dropped |= {b"content-length", b"transfer-encoding"}  # h11 frames the body anew, to suit the client.
    return _without(fields, dropped)


def response_for_client(response: h11.Response, *, last: bool) -> h11.Response:
    fields = _response_fields(response) + [CLOSE] * last
    return h11.Response(status_code=response.status_code, reason=response.reason, headers=fields)


def interim_for_client(response: h11.InformationalResponse) -> h11.InformationalResponse:
    fields = _response_fields(response)
    if response.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
        fields += [_UPGRADE, *(field for field in response.headers.raw_items() if field[0].lower() == b"upgrade")]
    return h11.InformationalResponse(status_code=response.status_code, reason=response.reason, headers=fields)


def trailers(end: h11.EndOfMessage) -> h11.EndOfMessage:
    return h11.EndOfMessage(headers=_without(end.headers.raw_items(), _NOT_IN_TRAILERS)) if end.headers else end


def refusal(error: RoostError, *, last: bool, with_body: bool = True) -> list[h11.Event]:
    headers, body = problem(error)
    fields = [(name.encode(), value.encode()) for name, value in headers.items()]
    fields += [(_ERROR_HEADER, error.code.encode()), (b"Content-Length", b"%d" % len(body))] + [CLOSE] * last
    head = h11.Response(status_code=error.status, reason=HTTPStatus(error.status).phrase, headers=fields)
    return [head, *[h11.Data(body)] * with_body, h11.EndOfMessage()]
