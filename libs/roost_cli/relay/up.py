"""`node up`: an edge node's two processes, kept running. It needs neither root nor Postgres."""

import asyncio
import fcntl
import json
import os
import secrets
import signal
import socket
import sys
import time
from argparse import Namespace
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from roost._endpoint import find_node
from roost_cli.operator.files import write_private
from roost_cli.operator.machine.programs import NATS
from roost_cli.operator.prctl import end_with_parent
from roost_cli.relay import files
from roost_cli.relay.joining import join
from roost_domain.errors import ConflictError, NotFoundError, RoostError
from roost_domain.relay import identity
from roost_domain.relay.nodes import Membership, domain_of
from roost_platform.addresses import host_and_port
from roost_platform.settings import default_cache_dir

_LOOPBACK = "127.0.0.1"
_STOP_SECONDS = 20
_REFUSED = (1, 2)
"""The exit codes with which the service refuses its settings."""


def _nats_config(args: Namespace, key: RSAPrivateKey, joined: Membership, password: str) -> str:
    ticket, host = joined.ticket, urlsplit(args.bootstrap).hostname or ""
    leaf = args.leaf or host_and_port(host, ticket.leaf_port)
    secret = key.decrypt(identity.from_base64(ticket.password), identity.OAEP).decode()
    settings = {
        "server_name": domain_of(ticket.name),
        "listen": f"{_LOOPBACK}:{args.port + 1}",
        "max_payload": 8 * 2**20,
        # A link that has died in silence is noticed, and made anew, within seconds.
        "ping_interval": "2s",
        "ping_max": 5,
        "jetstream": {
            "store_dir": ".",
            "domain": domain_of(ticket.name),
            "sync_interval": "always",
            "max_file_store": 2**50,
        },
        "authorization": {"user": "node", "password": password},
        "leafnodes": {"remotes": [{"url": f"nats-leaf://{ticket.name}:{secret}@{leaf}", "no_randomize": True}]},
    }
    return json.dumps(settings, indent=2) + "\n"


async def _keep_running(command: list[str], directory: Path, env: dict[str, str]) -> None:
    """Until cancelled, or until it refuses to start."""
    pause = 0.1
    while True:
        began = time.monotonic()
        child = await asyncio.create_subprocess_exec(
            *command, cwd=directory, env=env, preexec_fn=lambda: end_with_parent(signal.SIGTERM), start_new_session=True
        )
        try:
            code = await child.wait()
        finally:
            if child.returncode is None:
                child.terminate()
                with suppress(TimeoutError):
                    await asyncio.wait_for(child.wait(), _STOP_SECONDS)
                with suppress(ProcessLookupError):
                    child.kill()
        if code in _REFUSED and command[0] == sys.executable:
            raise RoostError("the node did not start; the line above says why")
        pause = 0.1 if time.monotonic() - began > 5 else min(pause * 2, 5)
        await asyncio.sleep(pause)


def _check_ports(args: Namespace) -> None:
    for host, port in ((args.host, args.port), (_LOOPBACK, args.port + 1)):
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except (OSError, OverflowError) as error:
            raise ConflictError(
                f"cannot listen on {host}:{port} ({error}); a node takes two ports, from --port on"
            ) from None


async def up(args: Namespace) -> None:
    key_file = Path(args.key).resolve()
    key = files.read(str(key_file), identity.MAX_PEM_BYTES, identity.read_private_key)
    args.bootstrap = find_node(args.bootstrap, "unused").server
    if (nats := NATS.find(default_cache_dir())) is None:
        raise NotFoundError(f"an edge node needs {NATS.wanted}; put it on PATH, or run `roost install`")
    own = identity.fingerprint(key.public_key()).removeprefix("sha256:")[:16]
    directory = Path(args.dir or f"~/.roost-node/{own}").expanduser().resolve()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(directory / "lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConflictError(f"a node runs in {directory} already; stop it, or choose another --dir") from None
        _check_ports(args)
        joined, password = await join(args, key, directory), secrets.token_hex(32)
        write_private(directory / "nats.conf", _nats_config(args, key, joined, password))
        settings = {
            "ROOST_NATS_URL": f"nats://node:{password}@{_LOOPBACK}:{args.port + 1}",
            "ROOST_KEY": password,  # An edge node stores nothing under it.
            "ROOST_NODE_DIR": str(directory),
            "ROOST_NODE_KEY_FILE": str(key_file),
            "ROOST_BOOTSTRAP": args.bootstrap,
            "ROOST_HOST": args.host,
        } | dict.fromkeys(("ROOST_PORT", "ROOST_OPS_PORT"), str(args.port))
        print(f"Node {joined.ticket.name} is starting on http://{args.host}:{args.port}, in {directory}", flush=True)
        service = [sys.executable, "-P", "-m", "roost_contracts.edge.service", *args.node_flags]
        await _run_both([str(nats), "--config", "nats.conf"], service, directory, os.environ | settings)


async def _run_both(nats: list[str], service: list[str], directory: Path, env: dict[str, str]) -> None:
    store = asyncio.create_task(_keep_running(nats, directory, {}))
    serving = asyncio.create_task(_keep_running(service, Path.cwd(), env))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    try:
        with suppress(asyncio.CancelledError):
            await serving
    finally:  # The service first, since it saves as it stops.
        store.cancel()
        await asyncio.wait([store])
