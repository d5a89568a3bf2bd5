"""What a provider's SDK would do for the worker's own calls: try again after a 429 or 5xx, and parse the answer."""

import asyncio
import json
from contextlib import suppress
from typing import Any

from roost_domain.config.model import ModelSpec
from roost_domain.errors import UnreachableError
from roost_worker.models.caller import Answer
from roost_worker.models.calls import ModelCalls

_ATTEMPTS, _MAX_RETRY_SECONDS = 6, 60


async def ask_model(calls: ModelCalls, model: ModelSpec, path: str, body: dict[str, Any]) -> dict[str, Any]:
    """`path` follows `model.base_url`. Raises RoostError with the cause."""
    attempt = 0
    while True:
        attempt += 1
        try:
            answer = await asyncio.create_task(calls.call(model, path, json.dumps(body).encode()))
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            continue  # Cut by a checkpoint that the task ran on after.
        except UnreachableError:
            if attempt >= _ATTEMPTS:
                raise
            answer = Answer(502, {}, b"")
        if attempt >= _ATTEMPTS or not (answer.status == 429 or answer.status >= 500):
            return _parsed(model, answer)
        asked = answer.headers.get("retry-after", "")
        await asyncio.sleep(min(int(asked[:9]) if asked.isdigit() else 2.0 ** (attempt - 2), _MAX_RETRY_SECONDS))


def _parsed(model: ModelSpec, answer: Answer) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if answer.status == 200 and isinstance(parsed := json.loads(answer.body), dict):
            return parsed
    said = answer.body[:500].decode(errors="replace")
    raise UnreachableError(f"{model.base_url} answered with HTTP {answer.status}: {said}", code="model_failed")
