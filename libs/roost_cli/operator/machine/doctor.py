"""What this machine lacks, each with its fix. Nothing here changes anything."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.machine import debian, distributions, programs
from roost_cli.operator.machine.install import IMAGE_ARTIFACT, RUNSC_ARTIFACT
from roost_cli.operator.machine.programs import NATS, OLDEST_POSTGRES, RUNSC, WORKER_TOOLS
from roost_domain.units import format_bytes
from roost_platform.artifacts import Artifacts

_LEAST_FREE_BYTES = 2 * 1024**3
_DOWNLOADS = {
    "nats-server": "https://github.com/nats-io/nats-server/releases",
    "postgresql": "https://www.postgresql.org/download/linux/",
    "runsc": "https://gvisor.dev/docs/user_guide/install/",
    "umoci": "https://github.com/opencontainers/umoci/releases",
}


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    fix: str | None

    def __str__(self) -> str:
        return f"{self.name}: {self.detail}" + (f". Fix: {self.fix}" if self.fix else "")


def _check(name: str, found: object, lack: str, fix: str) -> Check:
    return Check(name, True, str(found), None) if found else Check(name, False, lack, fix)


def _as_root(arguments: str) -> str:
    # sudo has a PATH of its own, so it needs the full path of this installation's command.
    command = "roost" if programs.is_root() else f"sudo {shlex.quote(str(Path(sys.executable).with_name('roost')))}"
    return f"run `{command} {arguments}`"


def _install_fix(by_hand: str) -> str:
    return _as_root("install") if debian.available() else by_hand


def _download(name: str, wanted: str) -> str:
    return f"get {wanted} for {platform.machine()} from {_DOWNLOADS[name]} and put it on PATH"


def _tool_fix(tool: str) -> str:
    """One command installs all that is missing."""
    family, package = distributions.family(), WORKER_TOOLS[tool]
    if family and family.has(package):
        return f"run `{family.command(WORKER_TOOLS[each] for each in programs.missing_worker_tools())}`"
    if package in _DOWNLOADS:
        return _download(package, tool)
    return f"install the package that holds `{tool}`, which Debian calls {package}"


def _image_fix(cache: Path) -> str:
    # The directory goes along for its mode: images hold setuid programs.
    files = f"artifacts names/{IMAGE_ARTIFACT} artifacts/$(cat names/{IMAGE_ARTIFACT}).tar.zst"
    here = shlex.quote(str(cache))
    return (
        f"only Debian can build it, so as root on Debian 12 for {platform.machine()}, run `roost install` and then, in "
        f"its cache, `tar --no-recursion -cf image.tar {files}`; bring that file here, and run "
        f"`mkdir -p {here} && tar -xf image.tar -C {here}`"
    )


def nats_check(cache: Path) -> Check:
    by_hand = f"{_download(NATS.name, NATS.wanted)}, or set ROOST_NATS_URL"
    fix = "run `roost install`" if debian.available() else by_hand
    return _check("nats-server", NATS.find(cache), f"found no {NATS.wanted}", fix)


def postgres_check() -> Check:
    lack = f"found no PostgreSQL {OLDEST_POSTGRES} or newer that an unprivileged user can run"
    by_hand = f"get it from {_DOWNLOADS['postgresql']} and put its initdb and postgres on PATH"
    if family := distributions.family():
        by_hand = f"run `{family.command(['postgresql'])}`; if that is older than {OLDEST_POSTGRES}, {by_hand}"
    fix = _install_fix(by_hand) + ", or set ROOST_POSTGRES_URL"
    return _check("postgres", programs.find_postgres(), lack, fix)


def task_checks(cache: Path) -> list[Check]:
    """What a worker needs before it starts. The rest is not looked at without root, whose cache is private."""
    if not programs.is_root():
        return [Check("root", False, "sandboxes need root, to make namespaces and mounts", _as_root("up"))]
    artifacts = Artifacts(cache)
    checks = [
        Check("root", True, "running as root", None),
        _check(
            "runsc",
            artifacts.named(RUNSC_ARTIFACT),
            f"{RUNSC.wanted} is not in {cache}",
            _install_fix(f"{_download(RUNSC.name, RUNSC.wanted)}, then run `roost install`"),
        ),
        _check(
            "default image",
            artifacts.named(IMAGE_ARTIFACT),
            f"not in {cache}",
            _install_fix(_image_fix(cache)),
        ),
    ]
    return checks + _tool_checks()


def _tool_checks() -> list[Check]:
    return [_check(tool, programs.which(tool), "not on PATH", _install_fix(_tool_fix(tool))) for tool in WORKER_TOOLS]


def install_checks(cache: Path) -> list[Check]:
    """What `roost install` should have brought."""
    unprivileged = Check("runsc and the default image", False, "only root can install them", _as_root("install"))
    return [nats_check(cache), postgres_check(), *(task_checks(cache) if programs.is_root() else [unprivileged])]


def _kernel_checks() -> list[Check]:
    unshare = programs.which("unshare")
    allowed = unshare and not subprocess.run([unshare, "--net", "--mount", "true"], capture_output=True).returncode
    cgroups = next((path for path in ("/sys/fs/cgroup/memory", "/sys/fs/cgroup") if os.path.isdir(path)), "")
    return [
        _check(
            "namespaces",
            allowed and "network and mount namespaces can be made",
            "`unshare --net --mount` fails",
            "in a container, add the capabilities SYS_ADMIN, NET_ADMIN and SYS_PTRACE"
            if unshare
            else "install `unshare` first",
        ),
        _check(
            "cgroups",
            os.access(f"{cgroups}/cgroup.procs", os.W_OK) and cgroups,
            "no writable cgroup filesystem, so limits cannot be enforced",
            "mount /sys/fs/cgroup writable",
        ),
        _check(
            "loop devices",
            os.access("/dev/loop-control", os.W_OK) and "/dev/loop-control",
            "no /dev/loop-control, so disks cannot be limited",
            "run `modprobe loop`; in a container, pass the loop devices in",
        ),
    ]


def _space_check(name: str, directory: Path) -> Check:
    free = shutil.disk_usage(next(path for path in (directory, *directory.parents) if path.exists())).free
    detail = f"{format_bytes(free)} free for {directory}"
    return _check(name, free >= _LEAST_FREE_BYTES and detail, detail, f"free {format_bytes(_LEAST_FREE_BYTES)} there")


def _outside_check(name: str, url: str) -> Check:
    from roost_cli.operator.stack import outside

    try:
        (outside.check_nats if name == "nats-server" else outside.check_postgres)(url)
    except OperatorError as error:
        return Check(name, False, *str(error).rsplit(". ", 1))
    return Check(name, True, "the server that the settings name answers", None)


def all_checks(cache: Path, directory: Path) -> list[Check]:
    nats_url, postgres_url = os.environ.get("ROOST_NATS_URL"), os.environ.get("ROOST_POSTGRES_URL")
    return [
        _outside_check("nats-server", nats_url) if nats_url else nats_check(cache),
        _outside_check("postgres", postgres_url) if postgres_url else postgres_check(),
        *task_checks(cache),
        *(_kernel_checks() if programs.is_root() else _tool_checks()),
        _space_check("stack space", directory),
        _space_check("cache space", cache),
    ]
