"""The worker's side of the runner protocol (docs/runner.md). Whatever comes back is a claim by hostile code."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from roost_domain.errors import ConflictError, ForbiddenError, NotFoundError, RoostError, UnreachableError
from roost_platform import frames
from roost_platform.tasks.tunnel import Tunnel
from roost_worker.sandbox.runsc import Sandbox

_CONTROL_PORT = 1023
_ANSWER_SECONDS = 60
_REFUSALS: dict[str, type[RoostError]] = {
    "no_such_file": NotFoundError,
    "debug_required": ForbiddenError,
    "no_terminal": ConflictError,
    "not_running": ConflictError,
    "failed": ConflictError,
}


async def try_dial(sandbox: Sandbox, port: int, patience: float) -> Tunnel | None:
    """One attempt. It is cut short because a lost SYN is sent again only after a second."""
    with suppress(OSError):
        async with asyncio.timeout(patience):
            return Tunnel(*await sandbox.dial(port))
    return None


def retry_delay(attempt: int) -> float:
    return min(0.002 * 1.4 ** min(attempt, 20), 0.05)


async def begin(sandbox: Sandbox, operation: dict[str, Any]) -> tuple[dict[str, Any], Tunnel]:
    """Start an operation, waiting for a runner that is still booting. Returns its answer and its connection."""
    link, attempt = None, 0
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            while not (link := await try_dial(sandbox, _CONTROL_PORT, 0.25)):
                if sandbox.ended.done():
                    raise ConnectionAbortedError("the sandbox has ended")
                await asyncio.sleep(retry_delay(attempt := attempt + 1))
            link.writer.write(frames.control(operation))
            answer = await _answer(sandbox, link)
        if isinstance(refusal := answer.get("error"), dict):
            code = str(refusal.get("code")) if str(refusal.get("code")) in _REFUSALS else "failed"
            raise _REFUSALS[code](printable(refusal.get("message")), code=code)
    except BaseException as error:
        if link:
            link.close()
        if isinstance(error, OSError):
            raise UnreachableError(f"the runner in the sandbox does not answer: {str(error) or 'timed out'}") from None
        raise
    return answer, link


async def _answer(sandbox: Sandbox, link: Tunnel) -> dict[str, Any]:
    """A sandbox's network stack dies with it, so nothing on the connection tells of its end."""

    def hang_up(_: object) -> None:
        link.close()

    sandbox.ended.add_done_callback(hang_up)
    try:
        return await frames.read_control(link.reader)
    finally:
        sandbox.ended.remove_done_callback(hang_up)


async def ask(sandbox: Sandbox, operation: dict[str, Any]) -> dict[str, Any]:
    answer, link = await begin(sandbox, operation)
    link.close()
    return answer


async def listens(sandbox: Sandbox, routed: Iterable[int]) -> bool:
    """Whether something listens on a routed port. A runner that will not say counts as no."""
    with suppress(RoostError, TimeoutError):
        async with asyncio.timeout(5):
            ports = (await ask(sandbox, {"op": "ports"})).get("ports")
            return isinstance(ports, list) and any(port in ports for port in routed)
    return False


def printable(text: object) -> str:
    """Short, and safe for events, logs and terminals."""
    return "".join(each if each.isprintable() else "?" for each in str(text)[:300])
