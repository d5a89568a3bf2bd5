"""Setting up a stack's own NATS and Postgres. Both take clients on loopback alone, and need a password.

Under root, Postgres runs as another user, who may not be able to enter the directories above its data. So it gets its
directory as an open descriptor, and reaches it through /proc/self/fd.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

from roost_cli.operator.config import LOOPBACK, NATS_READER_USER, NATS_SERVICES_USER, POSTGRES_USER, StackConfig
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import write_private
from roost_cli.operator.layout import Layout
from roost_cli.operator.machine.programs import as_account, postgres_account

NATS_CONFIG = "nats.conf"
NATS_SETTINGS = {"max_payload": 8 * 2**20}  # A commit can hold several of a workflow's payloads.
_POSTGRES_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "max_connections": "60",
    "shared_buffers": "16MB",
    "max_wal_size": "256MB",
    "min_wal_size": "32MB",
    "jit": "off",
    "log_checkpoints": "off",
}


def jetstream_settings(directory: str) -> dict[str, Any]:
    # NATS would otherwise refuse a stream whose own bound is more than the disk has free just now.
    return {"store_dir": directory, "sync_interval": "always", "max_file_store": 2**50}


def session_reader(user: str, password: str) -> dict[str, Any]:
    permissions = {"subscribe": {"allow": ["roost.session.>"]}, "publish": {"deny": [">"]}}
    return {"user": user, "password": password, "permissions": permissions}


def configure_nats(layout: Layout, config: StackConfig, host: str = LOOPBACK) -> None:
    """`host` is where edge nodes connect."""
    from roost_cli.operator.permissions import service_users  # The supervisor must not carry their libraries.
    from roost_platform.relay.callout import Issuer

    users = [
        {"user": NATS_SERVICES_USER, "password": config.credentials.nats_password},
        session_reader(NATS_READER_USER, config.credentials.nats_reader_password),
        *service_users(config.credentials.nats_password_of),
    ]
    settings = {
        "server_name": "roost",
        "listen": f"{LOOPBACK}:{config.port_of('nats')}",
        **NATS_SETTINGS,
        "jetstream": jetstream_settings("."),
        "leafnodes": {"host": host, "port": config.port_of("nats-leaf"), "no_advertise": True},
        # The contracts service judges every other user, and admits only edge nodes.
        "authorization": {
            "users": users,
            "auth_callout": {
                "issuer": Issuer(config.credentials.key).nkey,
                "auth_users": [each["user"] for each in users],
            },
        },
    }
    write_private(layout.nats / NATS_CONFIG, json.dumps(settings, indent=2) + "\n")


def room_for_snapshots(layout: Layout) -> int:
    """Half of what the disk could give to NATS, so that snapshots cannot fill the log's disk."""
    stored = sum(path.stat().st_size for path in layout.nats.rglob("*.blk"))
    return (shutil.disk_usage(layout.root).free + stored) // 2


def postgres_major(layout: Layout) -> int | None:
    """The version that made the stack's data, which only that version can open."""
    version = layout.postgres / "data" / "PG_VERSION"
    return int(version.read_text()) if version.exists() else None


def open_postgres_dir(layout: Layout) -> int:
    return os.open(layout.postgres, os.O_PATH | os.O_DIRECTORY)


def create_postgres(layout: Layout, config: StackConfig, programs: Path) -> None:
    """Make the data directory. It appears by rename, so an interrupted attempt is made again."""
    if (layout.postgres / "new").exists():
        shutil.rmtree(layout.postgres / "new")
    layout.postgres.mkdir(mode=0o700, exist_ok=True)
    password = layout.postgres / "password"
    write_private(password, config.credentials.postgres_password, durable=False)
    account = postgres_account()
    if account:
        os.chown(password, *account)
        os.chown(layout.postgres, *account)
    directory = open_postgres_dir(layout)
    try:
        done = subprocess.run(
            [
                programs / "initdb",
                f"--pgdata=/proc/self/fd/{directory}/new",
                f"--pwfile=/proc/self/fd/{directory}/{password.name}",
                f"--username={POSTGRES_USER}",
                *("--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"),
            ],
            cwd="/",
            env={"TZ": "UTC"},
            pass_fds=[directory],
            capture_output=True,
            errors="replace",
            timeout=120,
            **as_account(account),
        )
    finally:
        os.close(directory)
        password.unlink()
    if done.returncode:
        raise OperatorError(f"cannot create a database in {layout.postgres}:\n{done.stderr}")
    (layout.postgres / "new").rename(layout.postgres / "data")


def hand_over_postgres(layout: Layout) -> None:
    """Hand the data to the account that runs Postgres now. A copy, or an `up` without root, leaves it with another."""
    account = postgres_account()
    if account and layout.postgres.stat().st_uid != account[0]:
        subprocess.run(["chown", "-R", "{}:{}".format(*account), layout.postgres], check=True, timeout=120)


def postgres_command(programs: Path, directory: int, port: int) -> list[str]:
    settings = [f"--{name}={value}" for name, value in _POSTGRES_SETTINGS.items()]
    return [str(programs / "postgres"), "-D", f"/proc/self/fd/{directory}/data", "-p", str(port), *settings]
