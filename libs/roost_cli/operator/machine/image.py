"""The default image: Debian 12 with the tools that agents expect, and nothing of the machine that built it."""

import re
import shutil
import subprocess
from pathlib import Path

from roost_cli.operator.machine import debian
from roost_cli.operator.terminal import Progress
from roost_platform.artifacts import Artifacts

_SUITE = "bookworm"
_PACKAGES = "python3,python3-pip,python3-venv,python-is-python3,nodejs,git,curl,ca-certificates,procps"
_NO_DOCS = (
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/man/*",
)
_EMPTY_DIRECTORIES = (".roost", "dev", "proc", "sys", "workspace")
_REMOVED = (
    "etc/hostname",
    "etc/resolv.conf",
    "etc/apt/apt.conf.d/99mmdebstrap",
    "etc/apt/sources.list.d/*",
    "usr/lib/python3*/EXTERNALLY-MANAGED",  # A task's files are its own, so `pip install` needs no venv.
)


def build_default_image(artifacts: Artifacts, progress: Progress) -> str:
    """Build and pack the image. Needs root."""
    sources = debian.source_line(debian.mirror(progress), _SUITE)
    if security := debian.known_mirror("Debian-Security"):
        sources += debian.source_line(security, f"{_SUITE}-security")
    with artifacts.scratch() as scratch:
        root = scratch / "root"
        # Files rather than arguments, since either may hold a password.
        (scratch / "sources.list").write_text(sources)
        (scratch / "apt.conf").write_text(_download_settings())
        mmdebstrap: list[str | Path] = ["mmdebstrap", "--mode=root", "--variant=apt", f"--include={_PACKAGES}"]
        mmdebstrap += [f"--aptopt={scratch / 'apt.conf'}", *(f"--dpkgopt={rule}" for rule in _NO_DOCS)]
        debian.run([*_own_mounts(), *mmdebstrap, _SUITE, root, scratch / "sources.list"], progress)
        _finish(root, sources)
        progress("packing")
        return artifacts.add(root)


def _own_mounts() -> list[str]:
    """So that an interrupted build leaves nothing mounted. Under `docker build`, nothing can be mounted at all."""
    unshare = ["unshare", "--mount"]
    return [] if subprocess.run([*unshare, "true"], capture_output=True, timeout=60).returncode else unshare


def _download_settings() -> str:
    """How this machine's apt reaches its mirror: proxies, certificates and date checks."""
    settings = subprocess.run(["apt-config", "dump"], capture_output=True, text=True, check=True, timeout=60).stdout
    return "".join(re.findall(r"^Acquire::(?:https?::|Check-).*\n", settings, re.MULTILINE | re.IGNORECASE))


def _finish(root: Path, sources: str) -> None:
    for pattern in _REMOVED:
        for path in root.glob(pattern):
            path.unlink()
    for name in _EMPTY_DIRECTORIES:
        if (root / name).exists():
            shutil.rmtree(root / name)
        (root / name).mkdir()
        (root / name).chmod(0o755)
    files = {
        "etc/apt/sources.list": re.sub(r"://[^/\s]*@", "://", sources),
        "etc/hosts": "127.0.0.1\tlocalhost\n::1\tlocalhost\n",
        "tmp/.keep": "",  # runsc covers an empty /tmp with a tmpfs, whose files would count as memory.
    }
    for name, text in files.items():
        (root / name).write_text(text)
        (root / name).chmod(0o644)
    root.chmod(0o755)
