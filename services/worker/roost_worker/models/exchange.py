"""One call to the provider: the key goes in, the answer is read to its end whoever listens, and its cost is charged.

A call that the provider refuses costs nothing. One that is broken off is charged with what is known of it.
"""

import json
import re
from collections.abc import Mapping

from aiohttp import ClientError, ClientResponse

from roost_domain.config.model import ModelSpec
from roost_domain.errors import InvalidError, UnreachableError
from roost_domain.spending.metering import MAX_ANSWER_BYTES, EventSplitter, Meter
from roost_domain.spending.providers import Target, checked_body, error_body, request_headers
from roost_worker.bodies import read_at_most
from roost_worker.egress.outbound import Outbound
from roost_worker.models.caller import Answer, Caller
from roost_worker.models.purse import Purse

_PASSED_BACK = re.compile(
    r"content-type|retry-after(-ms)?|x-should-retry|(x-)?request-id|(anthropic|x)-ratelimit-[a-z0-9_-]+", re.IGNORECASE
)
_MIN_KEY_BYTES = 8
"""A shorter key is a stand-in such as `none`, and blanking it out would damage answers."""


class Exchange:
    def __init__(self, model: ModelSpec, to: Target, given: Mapping[str, str], body: bytes, key: bytes | None) -> None:
        self._key = key.strip() if key is not None else None
        if self._key is not None and not re.fullmatch(rb"[ -~]+", self._key):
            raise InvalidError("the Model's key is empty, or is not one line of ASCII; correct its Secret")
        self._model = model
        self._to = to
        self._headers = request_headers(model.provider, given, self._key.decode() if self._key else None)
        self._body, self._hides_usage = checked_body(model.provider, to, body)
        self._meter = Meter(model.provider, len(body))

    async def run(self, outbound: Outbound, purse: Purse, caller: Caller | None) -> Answer | None:
        """A stream goes to the caller as it comes. Any other answer is returned."""
        to, response, was_sent = self._to, None, True
        try:
            async with outbound.request(to.method, to.url(self._model), self._headers, self._body or None) as response:
                if caller and response.status == 200 and response.content_type == "text/event-stream":
                    await self._stream(response, caller)
                    return None
                return await self._whole(response)
        except Exception as error:
            was_sent = False
            if isinstance(error, ClientError | OSError):  # Its text is left out, since it can hold the request.
                raise UnreachableError(f"the provider broke off its answer ({type(error).__name__})") from None
            raise
        finally:
            if to.is_counted and (response.status < 300 if response else was_sent):
                purse.charge(self._meter.usage)

    async def _stream(self, response: ClientResponse, caller: Caller) -> None:
        await caller.begin(response.status, self._passed_back(response))
        events = EventSplitter()
        async for chunk in response.content.iter_any():
            shown = [each for each in events.feed(chunk) if not (self._meter.read_event(each) and self._hides_usage)]
            await caller.write(self._blanked(b"".join(shown)))
        self._meter.read_event(bytes(events.rest))
        await caller.write(self._blanked(bytes(events.rest)))

    async def _whole(self, response: ClientResponse) -> Answer:
        if response.status == 401:  # Providers quote a part of the key in this one.
            message = "the provider refused the Model's key; check its secretKey, and the value in that Secret"
            refusal = json.dumps(error_body(self._model.provider, 401, "invalid_api_key", message)).encode()
            return Answer(401, {"content-type": "application/json"}, refusal)
        if (body := await read_at_most(response.content, MAX_ANSWER_BYTES)) is None:
            raise InvalidError(f"the provider's answer is over {MAX_ANSWER_BYTES >> 20} MiB; ask for less")
        self._meter.read_body(body)
        return Answer(response.status, self._passed_back(response), self._blanked(body))

    def _passed_back(self, response: ClientResponse) -> dict[str, str]:
        kept = {name.lower(): value for name, value in response.headers.items() if _PASSED_BACK.fullmatch(name)}
        return {name: self._blanked(value.encode()).decode() for name, value in kept.items() if value.isascii()}

    def _blanked(self, data: bytes) -> bytes:
        return data.replace(self._key, b"[redacted]") if self._key and len(self._key) >= _MIN_KEY_BYTES else data
