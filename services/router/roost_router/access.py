"""Who may reach what, whatever the protocol.

The token is checked first, so that nobody learns whether a task exists without the right to call it.
"""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Self

from roost_domain.errors import ForbiddenError, InvalidError, NotFoundError, RoostError, UnauthenticatedError
from roost_domain.resources import check_name
from roost_platform.auth import Tokens
from roost_platform.quotas.rates import Rates
from roost_platform.tasks.listeners import Listeners
from roost_platform.tasks.tunnel import DEFAULT_PORT, METADATA_PORT, Target

TOKEN_HEADER = "roost-token"
ACTOR_HEADER = "ate-target-actor"
PORT_HEADER = "ate-target-port"
_FORWARDING = (b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"traceparent")
ROUTERS_OWN = frozenset((*(name.encode() for name in (TOKEN_HEADER, ACTOR_HEADER, PORT_HEADER)), *_FORWARDING))
"""A task never gets these headers as the client sent them."""

_DEFAULT_TARGET = Target(port=DEFAULT_PORT)
_PORT = re.compile("[0-9]{1,5}")
# No escapes and no dot segments, so that the path means here what it means to the server behind.
_METADATA_PATH = re.compile(r"/healthz|/readyz|/metadata(/[-\w][-\w.]*)*/?", re.ASCII)


class HeadTooLargeError(RoostError):
    status = 431
    code = "head_too_large"


@dataclass(frozen=True, slots=True)
class Call:
    """What a client asks for, unchecked. A header that is missing is empty."""

    token: str
    actor: str
    port: str
    method: str
    path: str
    """Without the query."""

    @classmethod
    def of(cls, header: Callable[[bytes], str], method: str, target: str) -> Self:
        token, actor, port = (header(name.encode()) for name in (TOKEN_HEADER, ACTOR_HEADER, PORT_HEADER))
        return cls(token, actor, port, method, target.partition("?")[0])


@dataclass(frozen=True, slots=True)
class Route:
    key: tuple[str, str]
    target: Target
    caller: str


async def admit(tokens: Tokens, listeners: Listeners, call: Call, rates: Rates) -> Route:
    if not call.token:
        raise UnauthenticatedError("send a token in the Roost-Token header; `roost env` prints one as AX_TOKEN")
    grant = await tokens.authenticate(call.token)
    key = actor_key(call.actor)
    grant.require("write", key[0])
    rates.count(key[:1])
    if not call.port:
        return Route(key, _DEFAULT_TARGET, grant.name)
    is_usual = _port(call) in (DEFAULT_PORT, METADATA_PORT)
    return Route(key, Target(port=allowed_port(call, () if is_usual else await listeners.of(key))), grant.name)


def actor_key(actor: str) -> tuple[str, str]:
    atespace, _, name = actor.partition("/")
    try:
        return check_name(atespace), check_name(name)
    except ValueError:
        fault = f"{actor[:128]!r} names no task" if actor else "the request names no task"
        raise NotFoundError(f"{fault}; send the header `{ACTOR_HEADER}: ATESPACE/NAME`") from None


def _port(call: Call) -> int:
    if not call.port:
        return DEFAULT_PORT
    if not _PORT.fullmatch(call.port) or not 0 < (port := int(call.port)) < 2**16:
        raise InvalidError(f"{PORT_HEADER} is {call.port[:80]!r}; give a number from 1 to 65535, or leave it out")
    return port


def allowed_port(call: Call, listeners: Container[int] = ()) -> int:
    port = _port(call)
    if port == METADATA_PORT:
        if call.method not in ("GET", "HEAD") or not _METADATA_PATH.fullmatch(call.path):
            raise ForbiddenError(
                f"port {port} serves only GET and HEAD of /healthz, /readyz and /metadata/...; "
                f"leave out {PORT_HEADER} to reach the task's own server",
                code="port_not_allowed",
            )
    elif port != DEFAULT_PORT and port not in listeners:
        raise ForbiddenError(
            f"port {port} is not among the listeners of the task's Gateway; "
            f"add it there, or listen on $PORT, which is {DEFAULT_PORT}",
            code="port_not_allowed",
        )
    return port
