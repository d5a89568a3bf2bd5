"""Filling the per-machine cache. Only what is missing is installed, by one process at a time.

Artifacts are only ever added, because sleeping tasks refer to the old ones.
"""

import fcntl
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.machine import debian, programs
from roost_cli.operator.machine.image import build_default_image
from roost_cli.operator.machine.programs import NATS, RUNSC, Program
from roost_cli.operator.terminal import say, step
from roost_platform.artifacts import Artifacts

RUNSC_ARTIFACT = "runsc"
IMAGE_ARTIFACT = "default-image"


def install(cache: Path, *, nats: bool = True, postgres: bool = True, rebuild_image: bool = False) -> None:
    """Install what this user can. The caller checks what is still missing, and says how to get it."""
    with _exclusive(cache):
        artifacts = Artifacts(cache)
        needs_image = programs.is_root() and (rebuild_image or not artifacts.named(IMAGE_ARTIFACT))
        if programs.is_root() and debian.has_apt():
            _install_packages(postgres=postgres, image=needs_image and debian.available())
        if nats:
            _find_or_fetch(NATS, cache)
        if not programs.is_root():
            return
        if runsc := _find_or_fetch(RUNSC, cache):
            pack_runsc(runsc, cache)
        if needs_image and debian.available():
            with step("Building the default image (about a minute)") as progress:
                digest = build_default_image(artifacts, progress)
                progress("unpacking")
                artifacts.tree(digest)
                artifacts.name(IMAGE_ARTIFACT, digest)


@contextmanager
def _exclusive(cache: Path) -> Iterator[None]:
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another install into {cache}...")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install_packages(*, postgres: bool, image: bool) -> None:
    packages = {programs.WORKER_TOOLS[tool] for tool in programs.missing_worker_tools()}
    if postgres and not programs.find_postgres():
        packages.add("postgresql")
    if image and not programs.which("mmdebstrap"):
        packages.add("mmdebstrap")
    if packages:
        with step(f"Installing {', '.join(sorted(packages))}") as progress:
            debian.install_packages(sorted(packages), progress)


def _find_or_fetch(program: Program, cache: Path) -> Path | None:
    found = program.find(cache)
    if found or not debian.available():
        return found
    target = program.cached(cache)
    target.parent.mkdir(exist_ok=True)
    failures = []
    with step(f"Fetching {program.name}") as progress:
        for suite in program.suites:
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                try:
                    files = debian.unpack(program.name, suite, Path(scratch), progress)
                except OperatorError as error:
                    failures.append(f"Debian {suite}: {error}")
                    continue
                for fetched in files.glob(f"usr/*bin/{program.name}"):
                    if program.accepts(fetched):
                        return fetched.rename(target)
                failures.append(f"Debian {suite}: its {program.name} is too old, or does not run on this machine")
        raise OperatorError("\n".join([f"cannot fetch {program.wanted}; put one on PATH.", *failures]))


def pack_runsc(runsc: Path, cache: Path) -> None:
    """Make this runsc the one that new sandboxes use. The same bytes give the same digest on every machine."""
    artifacts = Artifacts(cache)
    stamp = cache / "runsc.stamp"

    def describe() -> str:
        stat = runsc.stat()
        return json.dumps([str(runsc), stat.st_size, stat.st_ctime_ns, artifacts.named(RUNSC_ARTIFACT)])

    if stamp.exists() and stamp.read_text() == describe():
        return
    with step("Packing runsc"), artifacts.scratch() as tree:
        shutil.copyfile(runsc, tree / "runsc")
        for path in (tree / "runsc", tree):
            os.chown(path, 0, 0)
            path.chmod(0o755)
            os.utime(path, (0, 0))
        digest = artifacts.add(tree)
        artifacts.tree(digest)
        artifacts.name(RUNSC_ARTIFACT, digest)
    stamp.write_text(describe())
