"""NATS and Postgres in containers, for `just test --containers`. The images are those of compose.yaml."""

import json
import os
import re
import secrets
from contextlib import contextmanager
from pathlib import Path

from roost_cli.operator.layout import LISTENER_PORTS
from roost_cli.operator.stack.health import Probe
from roost_cli.operator.stack.stores import NATS_SETTINGS, jetstream_settings, session_reader
from tests.support.ports import reserved_ports
from tests.support.waiting import eventually

_LOOPBACK = "127.0.0.1"


def image(variable):
    compose = (Path(__file__).parents[2] / "compose.yaml").read_text()
    return os.environ.get(variable) or re.search(rf"\${{{variable}:-(.+?)}}", compose)[1]


@contextmanager
def _serving(protocol, inside, port, **options):
    from testcontainers.core.container import DockerContainer  # Slow to import.

    container = DockerContainer(image(f"ROOST_{protocol.upper()}_IMAGE"), **options)
    container.ports[str(inside)] = (_LOOPBACK, port)  # `with_bind_ports` would publish it on every address.
    with container:
        eventually(Probe(protocol, _LOOPBACK, port).passes)
        yield


def _nats(port, **settings):
    config = json.dumps({**NATS_SETTINGS, "jetstream": jetstream_settings("/tmp/nats"), **settings}).encode()
    return _serving("nats", 4222, port, command="--config /tmp/nats.conf", transferables=[(config, "/tmp/nats.conf")])


@contextmanager
def nats_container():
    """A bare server's URL."""
    with reserved_ports() as port, _nats(port):
        yield f"nats://{_LOOPBACK}:{port}"


@contextmanager
def stores_for(stack):
    """Give a stack that is not yet up both servers, at the ports where it would start its own."""
    nats, postgres = (stack.port + LISTENER_PORTS[name] for name in ("nats", "postgres"))
    password, readers = secrets.token_hex(16), secrets.token_hex(16)
    users = [{"user": "services", "password": password}, session_reader("operator", readers)]
    with (
        _nats(nats, authorization={"users": users}),
        _serving("postgres", 5432, postgres, env={"POSTGRES_USER": "roost", "POSTGRES_PASSWORD": password}),
    ):
        stack.settings |= {
            "ROOST_NATS_URL": f"nats://services:{password}@{_LOOPBACK}:{nats}",
            "ROOST_POSTGRES_URL": f"postgresql://roost:{password}@{_LOOPBACK}:{postgres}/postgres?sslmode=disable",
        }
        stack.more_env["NATS_URL"] = f"nats://operator:{readers}@{_LOOPBACK}:{nats}"
        yield
