"""Images that stand in for the official ones, made from Debian's packages, so that no registry is needed."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from roost_cli.operator.machine import debian
from roost_cli.operator.machine.programs import NATS
from roost_cli.operator.terminal import step
from roost_platform.settings import default_cache_dir
from tests.compose import mirror

_HERE = Path(__file__).parent
_ROOT = _HERE.parents[2]
_BASE = "roost-stand-in:debian"
IMAGES = {
    f"ROOST_{name.upper()}_IMAGE": f"roost-stand-in:{name}"
    for name in ("python", "nats", "postgres", "haproxy", "jaeger")
}
"""The variables that choose them in compose.yaml."""


def build(home):
    """Needs the engine's variables in the environment."""
    if subprocess.run(["docker", "image", "inspect", _BASE], capture_output=True).returncode:
        with step("Building Debian") as progress:
            _import_debian(home / "debian.tar", progress)
    context = home / "context"
    shutil.copytree(_HERE, context, dirs_exist_ok=True)
    shutil.copy(NATS.find(default_cache_dir()), context / "nats-server")
    with step("Fetching wheels") as progress:
        project = tomllib.loads((_ROOT / "pyproject.toml").read_text())
        wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
        download = [sys.executable, "-m", "pip", "download", "--constraint", _ROOT / "requirements.lock"]
        debian.run([*download, "--find-links", context / "wheels", "--dest", context / "wheels", *wanted], progress)
    for image in IMAGES.values():
        with step(f"Building {image}") as progress:
            debian.run(["docker", "build", "--target", image.partition(":")[2], "--tag", image, context], progress)


def _import_debian(archive, progress):
    sources = f"echo '{debian.source_line(mirror.URL, 'bookworm').strip()}' >$1/etc/apt/sources.list"
    command = ["unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=minbase", f"--customize-hook={sources}"]
    debian.run([*command, "bookworm", archive, debian.mirror(progress)], progress)
    debian.run(["docker", "import", archive, _BASE], progress)
    archive.unlink()
