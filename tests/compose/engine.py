"""A Docker engine of the tests' own: Debian's, with its own socket and data, and no network beyond its namespace."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from roost_cli.operator.machine import debian, programs
from roost_cli.operator.terminal import step
from tests.support.waiting import eventually

BRIDGE = "172.17.0.1"
"""Where a build reaches the engine's namespace."""
_CGROUPS = Path("/sys/fs/cgroup")
_CGROUP = "roost-test-compose"
_START = """
set -e
ip link set lo up
mount -t tmpfs none /run
exec dockerd --config-file "$1"
"""


@dataclass(frozen=True)
class Engine:
    env: dict
    namespace: str


def install(home):
    """Unpacked rather than installed, so that the machine's own Docker, or lack of one, stays as it is."""
    if not programs.which("iptables") or not programs.which("dmsetup"):
        with step("Installing iptables and dmsetup") as progress:
            debian.install_packages(["iptables", "dmsetup", "libseccomp2"], progress)
    if not (home / "debian").exists():
        with step("Fetching Docker") as progress, tempfile.TemporaryDirectory(dir=home) as scratch:
            debian.run(["apt-get", "update"], progress)
            debian.run(["apt-get", "download", "docker.io", "containerd", "runc", "tini"], progress, Path(scratch))
            for package in Path(scratch).glob("*.deb"):
                debian.run(["dpkg", "--extract", package, f"{scratch}/files"], progress)
            Path(scratch, "files").rename(home / "debian")
    if not (home / "conda/bin/docker-compose").exists():
        with step("Fetching Compose") as progress:
            debian.run([sys.executable, "-m", __name__, home / "conda"], progress)
    plugin = home / "client/cli-plugins/docker-compose"
    plugin.parent.mkdir(parents=True, exist_ok=True)
    plugin.unlink(missing_ok=True)
    plugin.symlink_to(home / "conda/bin/docker-compose")


@contextmanager
def engine(home):
    """Images stay in `home` for the next run. Containers and volumes do not."""
    tools = home / "debian/usr"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("DOCKER_", "COMPOSE_"))}
    env = inherited | {
        "PATH": f"{tools / 'bin'}:{tools / 'sbin'}:{programs.search_path()}",
        "DOCKER_HOST": f"unix://{home}/docker.sock",
        "DOCKER_CONFIG": str(home / "client"),
        "DOCKER_BUILDKIT": "0",
        "TESTCONTAINERS_RYUK_DISABLED": "true",
    }
    settings = {
        "hosts": [env["DOCKER_HOST"]],
        "data-root": str(home / "data"),
        "deprecated-key-path": str(home / "key.json"),
        "init-path": str(tools / "bin/tini-static"),
        "bip": f"{BRIDGE}/16",
        "dns": ["127.0.0.1"],
        "cgroup-parent": f"/{_CGROUP}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
        "oom-score-adjust": 0,
    }
    (home / "daemon.json").write_text(json.dumps(settings))

    def docker(*arguments):
        return subprocess.run(["docker", *arguments], env=env, capture_output=True, text=True, timeout=300)

    def answers():
        assert daemon.poll() is None, f"dockerd ended:\n{(home / 'dockerd.log').read_text()[-2000:]}"
        return docker("version").returncode == 0

    def empty():
        remove = ["docker", "rm", "--force", *docker("ps", "--all", "--quiet").stdout.split()]
        with subprocess.Popen(remove, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as removing:
            eventually(lambda: _thaw() or removing.poll() is not None)
        for kind in ("network", "volume"):
            docker(kind, "prune", "--force")

    command = ["unshare", "--net", "--mount", "sh", "-c", _START, "engine", home / "daemon.json"]
    with (
        (home / "dockerd.log").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True) as daemon,
    ):
        try:
            eventually(answers, 120)
            empty()
            yield Engine(env, f"/proc/{daemon.pid}/ns/net")
        finally:
            empty()
            daemon.terminate()
    _remove_cgroups()


def _thaw():
    """Under cgroup v1, a killed worker's container does not end while a task in it is frozen."""
    with suppress(OSError):
        for state in _CGROUPS.glob(f"freezer/{_CGROUP}/*/*/freezer.state"):
            state.write_text("THAWED")


def _remove_cgroups():
    for top in (_CGROUPS / _CGROUP, *_CGROUPS.glob(f"*/{_CGROUP}")):
        for directory, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):
                os.rmdir(directory)


async def _fetch_compose(prefix):
    import rattler

    records = await rattler.solve(
        ["conda-forge"], ["docker-compose >=2.20"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    asyncio.run(asyncio.wait_for(_fetch_compose(sys.argv[1]), 600))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down.
