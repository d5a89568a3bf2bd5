"""Reaching NATS and Postgres, and running a NATS for a stack that is down."""

import asyncio
import json
import secrets
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import asyncpg

from roost_cli.operator.config import LOOPBACK
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import Layout
from roost_cli.operator.machine import doctor, programs
from roost_cli.operator.machine.install import install
from roost_cli.operator.prctl import end_with_parent
from roost_cli.operator.stack import logs
from roost_cli.operator.stack.stores import NATS_SETTINGS, jetstream_settings
from roost_cli.operator.terminal import say
from roost_platform.background import cancel
from roost_platform.bus import Bus
from roost_platform.settings import Settings, default_cache_dir

_CONNECT_SECONDS = 15
_START_SECONDS = 600


@asynccontextmanager
async def connected(settings: Settings) -> AsyncIterator[Bus]:
    connecting = asyncio.create_task(Bus.connect(settings, "backup"))
    try:
        if not (await asyncio.wait([connecting], timeout=_CONNECT_SECONDS))[0]:
            raise OperatorError("NATS does not answer, or refuses this user; check that it runs, and ROOST_NATS_URL")
    finally:
        await cancel(connecting)
    try:
        yield connecting.result()
    finally:
        await connecting.result().close()


async def refuse_read_models(url: str) -> None:
    """They are of the original, and are ahead of the backup or still in use."""
    fix = "name an empty database in ROOST_POSTGRES_URL, or if the original is gone, run DROP SCHEMA roost CASCADE"
    try:
        connection = await asyncpg.connect(url, timeout=_CONNECT_SECONDS, command_timeout=_CONNECT_SECONDS)
    except asyncpg.InvalidCatalogNameError:
        return
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError):
        say(f"Warning: Postgres does not answer, so it is not known to be empty. Before the services start, {fix}.")
        return
    try:
        if await connection.fetchval("SELECT to_regclass('roost.positions')"):
            raise OperatorError(f"Postgres already has read models; {fix}")
    finally:
        connection.terminate()


@contextmanager
def private_nats(layout: Layout, *, sync: bool) -> Iterator[str]:
    """The URL of a server on the stack's data, for this process alone. Hold the stack's lock meanwhile."""
    cache, password = default_cache_dir(), secrets.token_hex(16)
    if not programs.NATS.find(cache):
        install(cache)
    if (program := programs.NATS.find(cache)) is None:
        raise OperatorError(str(doctor.nats_check(cache)))
    with tempfile.TemporaryDirectory() as scratch, logs.open_log(layout.log("nats")) as output:
        config = {
            "server_name": "roost",
            "listen": f"{LOOPBACK}:-1",
            "ports_file_dir": scratch,
            **NATS_SETTINGS,
            "jetstream": jetstream_settings(".") | ({} if sync else {"sync_interval": "2m"}),
            "authorization": {"user": "backup", "password": password},
        }
        Path(scratch, "nats.conf").write_text(json.dumps(config, indent=2, ensure_ascii=False))
        with subprocess.Popen(
            [program, "--config", Path(scratch, "nats.conf")],
            cwd=layout.nats,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            # Left behind by a kill, it would share the data with the next `roost up`.
            preexec_fn=lambda: end_with_parent(signal.SIGKILL),
        ) as server:
            try:
                deadline = time.monotonic() + _START_SECONDS
                while not (ports := b"".join(path.read_bytes() for path in Path(scratch).glob("*.ports"))):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise OperatorError(f"NATS did not start. {logs.tail(layout.log('nats'))}")
                    time.sleep(0.02)
                yield json.loads(ports)["nats"][0].replace("//", f"//backup:{password}@")
            finally:
                server.terminate()
                server.wait()
