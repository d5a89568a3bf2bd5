"""What each service's NATS user may say and hear. Only the api writes tokens, and only it and workers read Secrets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from roost_platform.settings import inbox_of

_LOG, _LEASES, _OUTPUT = "ROOST_LOG", "ROOST_LEASES", "ROOST_OUTPUT"
_SECRETS, _SNAPSHOTS = "ROOST_SECRETS", "OBJ_roost-snapshots"
_SIDE_STREAMS = ("ROOST_HEARTBEATS", "ROOST_RELAY_hub", "ROOST_FRAMES_hub", "ROOST_KEPT_hub")
_CALLOUT = "$SYS.REQ.USER.AUTH"
_WAKING = ("roost.log.task.>", "roost.workers.roll-call", "roost.workers.claims.*", "roost.lots.demand")


@dataclass(frozen=True)
class _Rights:
    says: tuple[str, ...] = ()
    hears: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    """Streams besides the log. Whoever starts first creates one."""
    purges: tuple[str, ...] = ()
    never_says: tuple[str, ...] = ()


def _writing(*kinds: str) -> tuple[str, ...]:
    return tuple(f"roost.log.{kind}.>" for kind in kinds)


def _consuming(stream: str) -> tuple[str, ...]:
    verbs = ("CREATE", "DURABLE.CREATE", "INFO", "DELETE", "MSG.NEXT")
    return (
        f"$JS.API.CONSUMER.CREATE.{stream}",
        *(f"$JS.API.CONSUMER.{verb}.{stream}.>" for verb in verbs),
        "$JS.ACK.>",
    )


def _anything_on(*streams: str) -> tuple[str, ...]:
    apis = ("STREAM.*", "STREAM.MSG.*", "DIRECT.GET", "CONSUMER.*", "CONSUMER.*.*")
    return tuple(f"$JS.API.{api}.{stream}{rest}" for stream in streams for api in apis for rest in ("", ".>"))


_STORING = ("$O.roost-snapshots.>", f"$JS.API.STREAM.UPDATE.{_SNAPSHOTS}")
_RIGHTS = {
    "api": _Rights(
        says=(
            *("roost.log.>", "roost.secrets.>", "roost.workers.>", "roost.workflows.>", "roost.pools.>"),
            *("roost.lots.demand", "roost.awaited", f"$JS.API.STREAM.MSG.DELETE.{_SECRETS}"),
        ),
        hears=(
            *("roost.workers.reports", "roost.workflows.*", "roost.pools.sizes", "roost.lots.demand"),
            *("roost.projected", "roost.session.*"),
        ),
        reads=(_LEASES, _OUTPUT, _SECRETS),
        purges=(_SECRETS,),
    ),
    "router": _Rights(says=_WAKING, hears=("roost.workers.reports",), reads=(_LEASES,)),
    "controller": _Rights(
        says=(
            *(
                *_WAKING,
                *_writing("approval", "account", "tombstone"),
                "roost.leases.>",
                "roost.workers.>",
                "roost.pools.sizes",
            ),
            *("roost.awaited", *_consuming(_LOG), *_STORING),
        ),
        hears=("roost.workers.reports", "roost.lots.demand", "roost.pools.sizes", "roost.projected"),
        reads=(_LEASES, _OUTPUT, _SNAPSHOTS, *_SIDE_STREAMS),
        purges=(_LOG, _OUTPUT, _SNAPSHOTS, *_SIDE_STREAMS),
    ),
    "projector": _Rights(says=("roost.projected",), hears=("roost.awaited",)),
    "workflows": _Rights(
        says=(
            *(*_WAKING, *_writing("workflow", "approval"), "roost.workflows.>", "roost.heartbeats.>"),
            *("roost.relay.hub.*", *_consuming(_LOG)),
        ),
        hears=("roost.workers.reports", "roost.workflows.>"),
        reads=(_LEASES, _OUTPUT, "ROOST_HEARTBEATS"),
    ),
    # It makes a stream for each edge node, and a permission cannot name a part of a stream's name.
    "contracts": _Rights(
        says=(
            *(*_WAKING, *_writing("approval"), "roost.node.>", "roost.awaited", "$JS.API.>", "$SYS._INBOX.>"),
            *(f"roost.{area}-hub.>" for area in ("relay", "frames", "kept", "modules")),
        ),
        hears=("roost.workers.reports", "roost.relay.hub.*", "roost.node.hub.>", "roost.projected", _CALLOUT),
        never_says=(
            *_anything_on(_SECRETS, _SNAPSHOTS, _OUTPUT),
            *(f"$JS.API.STREAM.{verb}.{_LOG}" for verb in ("PURGE", "DELETE", "MSG.DELETE")),
        ),
    ),
    "worker": _Rights(
        says=(
            *(*_WAKING, *_writing("approval", "account"), "roost.leases.>", "roost.output.>"),
            *("roost.workers.reports", *_STORING),
        ),
        hears=("roost.workers.>",),
        reads=(_LEASES, _OUTPUT, _SECRETS, _SNAPSHOTS),
        purges=(_OUTPUT, _SNAPSHOTS),
    ),
}


def service_users(password_of: Callable[[str], str]) -> list[dict[str, Any]]:
    """As NATS's configuration has them."""
    return [{"user": each, "password": password_of(each), "permissions": _permissions(each)} for each in _RIGHTS]


def _permissions(service: str) -> dict[str, Any]:
    rights = _RIGHTS[service]
    reading = ("STREAM.INFO", "STREAM.CREATE", "STREAM.MSG.GET", "DIRECT.GET")
    says = [*rights.says, "roost.session.*", "_INBOX.>"]
    says += [f"$JS.API.{verb}.{stream}" for stream in (_LOG, *rights.reads) for verb in reading]
    says += [f"$JS.API.STREAM.PURGE.{stream}" for stream in rights.purges]
    return {
        "publish": {"allow": says, "deny": list(rights.never_says)},
        "subscribe": {"allow": [*rights.hears, "roost.stored.>", f"{inbox_of(service)}.>"]},
    }
