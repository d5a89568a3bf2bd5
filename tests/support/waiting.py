"""Waiting for a condition instead of sleeping."""

import asyncio
import time


def _next_pause(fn, value, began, timeout):
    waited = time.monotonic() - began
    if waited > timeout:
        code = getattr(fn, "__code__", None)
        what = f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(fn)
        raise AssertionError(f"{what} was still {value!r} after {timeout} s")
    return min(0.01 + waited / 2, 0.2)


def eventually(fn, timeout=150):
    """The first truthy value of `fn()`. An exception from it is not caught."""
    began = time.monotonic()
    while not (value := fn()):
        time.sleep(_next_pause(fn, value, began, timeout))
    return value


async def until(fn, timeout=150):
    """The same in an event loop, where `fn` may be async."""
    began = time.monotonic()
    while not (value := await seen if asyncio.iscoroutine(seen := fn()) else seen):
        await asyncio.sleep(_next_pause(fn, value, began, timeout))
    return value
