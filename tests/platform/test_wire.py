"""The short cuts must carry what nats-py itself would."""

import asyncio

import nats
import pytest

from roost_domain.errors import UnavailableError

pytestmark = pytest.mark.timeout(60)
HEADERS = [
    None,
    {"a": "1", "B-c": "x: y z"},
    {"a": ""},
    {"a": " padded "},
    {"a": "é"},
    {"a": "1\r\nb: 2"},
    {"a.b": "1"},
]


async def test_headers_pass_as_with_the_plain_client(bus, nats_url):
    heard = asyncio.Queue()
    async with await nats.connect(nats_url) as plain, bus.listening("quick", heard.put_nowait):
        reference = await plain.subscribe("plain")
        await plain.flush()
        await bus.nats.flush()
        for headers in HEADERS:
            await plain.publish("plain", b"body", headers=headers)
            expected = (await reference.next_msg(10)).headers
            await bus.announce("plain", b"body", headers)
            await plain.publish("quick", b"body", headers=headers)
            for message in (await reference.next_msg(10), await heard.get()):
                assert (message.headers, message.data) == (expected, b"body")


async def test_a_request_ends_when_nobody_listens_or_answers(bus):
    with pytest.raises(UnavailableError, match="no responders"):
        await bus.request("nobody", b"")
    async with bus.listening("silent", lambda _: None):
        with pytest.raises(UnavailableError, match="timeout"):
            await bus.request("silent", b"", timeout=0.01)


async def test_a_listener_that_fails_does_not_end_the_connection(bus):
    heard = asyncio.Queue()
    async with bus.listening("numbers", lambda message: heard.put_nowait(int(message.data))):
        for data in (b"one", b"2"):
            await bus.announce("numbers", data)
        assert await heard.get() == 2
