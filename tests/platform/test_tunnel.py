"""The tunnel's handshake, against a worker's end that each test scripts."""

import asyncio
import secrets

import pytest

from roost_domain.errors import RoostError, UnavailableError
from roost_platform import frames
from roost_platform.background import Background
from roost_platform.bus import refusal_to_json
from roost_platform.tasks.tunnel import Dialer, Target, Tunnel, TunnelRequest, accept_tunnel, listen, open_tunnel

pytestmark = pytest.mark.timeout(60)
KEY = b"k" * 32
REQUEST = TunnelRequest(task_id="id", epoch=3, target=Target(port=8080))


class Worker:
    def __init__(self):
        self.accepted = []
        self.connections = asyncio.Queue()

    async def __call__(self, reader, writer):
        self.connections.put_nowait(writer)
        try:
            self.accepted.append(await accept_tunnel(Tunnel(reader, writer), KEY))
            writer.write(frames.control({}) + frames.control({"ok": True}) + b"first")
            writer.write((await reader.read(100)).upper())
        except RoostError as error:
            writer.write(frames.control({"error": refusal_to_json(error)}))
        except ConnectionError:
            pass  # A spare that was not needed.
        writer.close()


@pytest.fixture(params=["unix", "tcp"])
async def worker(request):
    worker = Worker()
    worker.address = f"@roost-test-{secrets.token_hex(8)}" if request.param == "unix" else "127.0.0.1:0"
    sock = listen(worker.address)
    if request.param == "tcp":
        worker.address = f"127.0.0.1:{sock.getsockname()[1]}"
    async with await asyncio.start_server(worker, sock=sock) as worker.server:
        yield worker


async def test_after_the_handshake_bytes_pass_untouched(worker):
    tunnel = await open_tunnel(worker.address, KEY, REQUEST)
    tunnel.writer.write(b"second")
    assert (await tunnel.reader.read(), worker.accepted) == (b"firstSECOND", [REQUEST])
    tunnel.close()


async def test_calls_in_series_find_a_spare_that_asks_for_nothing_and_does_not_stay(worker):
    dialer = Dialer(KEY, None, Background())

    async def call():
        tunnel = await dialer.open(worker.address, REQUEST)
        tunnel.writer.write(b"second")
        assert await tunnel.reader.read() == b"firstSECOND"
        tunnel.close()
        await worker.connections.get()

    for _ in range(5):
        await call()
    spare = await worker.connections.get()
    assert worker.accepted == [REQUEST] * 5
    await spare.wait_closed()
    await call()


async def test_a_wrong_key_is_refused_by_name(worker):
    with pytest.raises(UnavailableError, match="ROOST_KEY") as refused:
        await open_tunnel(worker.address, b"another key", REQUEST)
    assert (refused.value.code, worker.accepted) == ("wrong_key", [])


async def test_a_worker_that_is_gone_is_an_os_error(worker):
    worker.server.close()
    with pytest.raises(ConnectionRefusedError):
        await open_tunnel(worker.address, KEY, REQUEST)
