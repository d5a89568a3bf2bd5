"""Writes each role's settings for compose.yaml. The keys and Postgres's password are made once, and then kept."""

import os
import secrets
import sys
from pathlib import Path

from roost_cli.operator.files import write_private

DIRECTORY = Path("/etc/roost")


def postgres_password() -> str:
    file = DIRECTORY / "postgres" / "password"
    if not file.exists():
        write_private(file, secrets.token_hex(32))
    # Postgres runs as another user. No other container mounts this volume.
    file.parent.chmod(0o755)
    file.chmod(0o644)
    return file.read_text()


if __name__ == "__main__":
    own = f"postgresql://roost:{postgres_password()}@postgres:5432/roost?sslmode=disable"
    os.environ["ROOST_POSTGRES_URL"] = os.environ.get("ROOST_POSTGRES_URL") or own
    hosts = ["--nats", "nats", "--relay-node", "contracts", "--host", sys.argv[1]]
    os.execvp("roost", ["roost", "cluster", "init", str(DIRECTORY), "--no-tls", *hosts])
