"""Reads the body of a guest's request or of a remote's answer, within a bound."""

import asyncio

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from roost_domain.errors import InvalidError, TooLargeError
from roost_domain.units import format_bytes

_REQUEST_SECONDS = 60


async def read_at_most(stream: StreamReader, limit: int) -> bytes | None:
    """All of it, or None if there is more than `limit`."""
    body = bytearray()
    async for chunk in stream.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


async def read_request(request: web.BaseRequest, limit: int, fix: str) -> bytes:
    """`fix` says what to do about one that is too large."""
    try:
        async with asyncio.timeout(_REQUEST_SECONDS):
            body = None if (request.content_length or 0) > limit else await read_at_most(request.content, limit)
    except (TimeoutError, ConnectionError, HttpProcessingError, web.RequestPayloadError):
        raise InvalidError("the request's body is cut short or wrongly framed; send it again") from None
    if body is None:
        raise TooLargeError(f"the request's body is over {format_bytes(limit)}; {fix}")
    return body
