"""Getting software from Debian, through the mirror that this machine already uses.

Other suites are read with a private source list, so the system's apt set-up stays as it is. Signatures are checked.
"""

import os
import subprocess
from collections import deque
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.machine import distributions
from roost_cli.operator.machine.programs import is_root, search_path, which
from roost_cli.operator.terminal import Progress

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_NO_CLUSTER = Path("/etc/postgresql-common/createcluster.d/roost-install.conf")
_APT = ("apt-get", "-q", "-o", "Acquire::Retries=3", "-o", "DPkg::Lock::Timeout=300")


def run(command: Sequence[str | Path], progress: Progress, cwd: Path | None = None) -> None:
    """Run a long command, showing its lines as progress, and its last lines if it fails."""
    env = {**os.environ, "PATH": search_path(), "DEBIAN_FRONTEND": "noninteractive", "LC_ALL": "C.UTF-8"}
    last: deque[str] = deque(maxlen=15)
    with subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        umask=0o022,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            last.append(line)
            progress(line.strip())
    if process.returncode:
        raise OperatorError(f"{command[0]} failed. Mend what it reports, then run `roost install`:\n{''.join(last)}")


def has_apt() -> bool:
    return which("apt-get") is not None


@cache
def available() -> bool:
    """Whether Debian's own archive can be used. Ubuntu's apt does not know it."""
    return has_apt() and (distributions.ids()[0] == "debian" or known_mirror() is not None)


def known_mirror(label: str = "Debian") -> str | None:
    """The address of the archive with this label, among those that apt has lists of."""
    command = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", f"Label: {label}"]
    return next(iter(subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.split()), None)


def mirror(progress: Progress) -> str:
    if not known_mirror() and is_root():
        run([*_APT, "update"], progress)
    if found := known_mirror():
        return found
    raise OperatorError("apt knows no Debian mirror; add one to its sources and run `apt-get update` as root")


def source_line(address: str, suite: str) -> str:
    return f"deb [signed-by={KEYRING}] {address} {suite} main\n"


def install_packages(packages: Sequence[str], progress: Progress) -> None:
    install = [*_APT, "install", "--yes", "--no-install-recommends"]
    run([*_APT, "update"], progress)
    if "postgresql" not in packages:
        run([*install, *packages], progress)
        return
    # Debian would otherwise create a system-wide cluster and start it.
    run([*install, "postgresql-common"], progress)
    _NO_CLUSTER.parent.mkdir(exist_ok=True)
    _NO_CLUSTER.write_text("create_main_cluster = false\n")
    try:
        run([*install, *packages], progress)
    finally:
        _NO_CLUSTER.unlink()


def unpack(package: str, suite: str, scratch: Path, progress: Progress) -> Path:
    """Download one package of a suite into an empty directory, and give the root of its files."""
    for directory in ("lists/partial", "cache", "parts"):
        (scratch / directory).mkdir(parents=True)
    (scratch / "sources.list").write_text(source_line(mirror(progress), suite))
    options = {
        "Dir::Etc::sourcelist": scratch / "sources.list",
        "Dir::Etc::sourceparts": scratch / "parts",
        "Dir::State::lists": scratch / "lists",
        "Dir::State::status": os.devnull,
        "Dir::Cache": scratch / "cache",
        "Acquire::Languages": "none",
    }
    apt = [*_APT, *(f"-o{name}={value}" for name, value in options.items())]
    run([*apt, "--error-on=any", "update"], progress)
    run([*apt, "download", package], progress, cwd=scratch)
    run(["dpkg", "--extract", next(scratch.glob("*.deb")), scratch / "files"], progress)
    return scratch / "files"
