"""Finding the programs that a stack runs. One on PATH wins if it is new enough; nothing here installs."""

import os
import pwd
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# What a worker calls, and the Debian package that holds it.
WORKER_TOOLS = {
    "ip": "iproute2",
    "mkfs.ext4": "e2fsprogs",
    "mount": "mount",
    "nft": "nftables",
    "nsenter": "util-linux",
    "skopeo": "skopeo",
    "tar": "tar",
    "umoci": "umoci",
    "unshare": "util-linux",
}


def is_root() -> bool:
    return os.geteuid() == 0


def search_path() -> str:
    """PATH, with the system's sbin directories, which `su` and cron leave out."""
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def which(name: str) -> Path | None:
    found = shutil.which(name, path=search_path())
    return Path(found).absolute() if found else None


def missing_worker_tools() -> list[str]:
    return [tool for tool in WORKER_TOOLS if not which(tool)]


def as_account(account: tuple[int, int] | None) -> dict[str, Any]:
    """Arguments that make `subprocess` run a program under this user and group id."""
    return {"user": account[0], "group": account[1], "extra_groups": []} if account else {}


def _version(program: Path, pattern: str, account: tuple[int, int] | None = None) -> tuple[int, ...]:
    """Empty, and so older than anything, if the program does not run."""
    try:
        done = subprocess.run([program, "--version"], capture_output=True, timeout=30, cwd="/", **as_account(account))
    except (OSError, subprocess.TimeoutExpired):
        return ()
    match = re.search(pattern, done.stdout.decode(errors="replace"))
    return tuple(map(int, match.groups())) if match else ()


@dataclass(frozen=True)
class Program:
    """A self-contained program that a later Debian suite has in a version that runs on Debian 12."""

    name: str
    oldest: tuple[int, ...]
    version_pattern: str
    suites: tuple[str, ...]

    @property
    def wanted(self) -> str:
        return f"{self.name} {'.'.join(map(str, self.oldest))} or newer"

    def cached(self, cache: Path) -> Path:
        return cache / "programs" / self.name

    def accepts(self, path: Path) -> bool:
        return _version(path, self.version_pattern) >= self.oldest

    def find(self, cache: Path) -> Path | None:
        return next((path for path in (which(self.name), self.cached(cache)) if path and self.accepts(path)), None)


NATS = Program("nats-server", (2, 12), r"v(\d+)\.(\d+)", ("forky",))
RUNSC = Program("runsc", (20240729,), r"\b(20\d{6})\b", ("bookworm-backports", "trixie"))
OLDEST_POSTGRES = 15


def postgres_account() -> tuple[int, int] | None:
    """Who runs Postgres in place of root, which it refuses."""
    if not is_root():
        return None
    try:
        account = pwd.getpwnam("postgres")
    except KeyError:
        account = pwd.getpwnam("nobody")
    return account.pw_uid, account.pw_gid


def find_postgres(major: int | None = None) -> Path | None:
    """A directory whose `initdb` and `postgres` that account can run. `major` is the version of existing data."""
    on_path = [(Path(entry) / "postgres").resolve().parent for entry in os.get_exec_path()]
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for directory in on_path + debian:
        if (directory / "postgres").exists() and (directory / "initdb").exists():
            version = _version(directory / "postgres", r"\(PostgreSQL\) (\d+)", postgres_account())
            if version >= (OLDEST_POSTGRES,) and major in (None, version[0]):
                return directory
    return None
