"""Calling the API as the stack's operator. Without `--dir`, AX_SERVER and AX_TOKEN come first."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from roost_cli.operator.config import Launch
from roost_cli.operator.layout import Layout

if TYPE_CHECKING:
    from roost.client import Client

T = TypeVar("T")


def call_api(directory: Path | None, action: "Callable[[Client], Awaitable[T]]") -> T:
    import asyncio

    from roost.client import Client

    launch = Launch.load(Layout.chosen(directory)) if directory else None

    async def connected() -> T:
        async with await (Client.connect(launch.url("api"), launch.token) if launch else Client.connect()) as client:
            return await action(client)

    return asyncio.run(connected())
