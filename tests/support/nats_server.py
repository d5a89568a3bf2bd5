"""A bare, real nats-server with JetStream."""

import subprocess
from contextlib import contextmanager

from roost_cli.operator.machine.programs import NATS
from roost_cli.operator.stack.health import Probe
from roost_platform.settings import default_cache_dir
from tests.support.ports import reserved_ports
from tests.support.waiting import eventually


async def subscribe(connection, subject):
    """Returns once the server has the subscription. nats-py's `flush` writes its PING ahead of what is pending."""
    subscription = await connection.subscribe(subject)
    for _ in range(2):
        await connection.flush(60)
    return subscription


@contextmanager
def nats_server(directory):
    """Run one that stores in `directory`, and give its URL."""
    program = NATS.find(default_cache_dir())
    assert program, f"found no {NATS.wanted}; run `roost install`"
    with reserved_ports() as port:
        command = [program, "--jetstream", "--store_dir", directory, "--addr", "127.0.0.1", "--port", str(port)]
        with subprocess.Popen([*command, "--log", directory / "nats.log"]) as server:
            try:
                eventually(Probe("nats", "127.0.0.1", port).passes)
                yield f"nats://127.0.0.1:{port}"
            finally:
                server.kill()
