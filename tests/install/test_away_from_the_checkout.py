"""Roost as pip installs it. With `INSTALL_AFRESH=1`, both sources are run, and each fills an empty cache."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.operator.helpers import COUNTER, count
from tests.support.stack import clean_environment

CHECKOUT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip")
AFRESH = bool(os.environ.get("INSTALL_AFRESH"))

pytestmark = pytest.mark.timeout(1800)


def run(directory, *command, env=None):
    done = subprocess.run(
        command, cwd=directory, env=env or clean_environment(downloads=True), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The repository is made from the working tree, so that what is not yet committed is tested too."""
    tree, wheels = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("wheels")
    for name in ("libs", "services"):
        shutil.copytree(CHECKOUT / name, tree / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, tree)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for arguments in (("init",), ("add", "."), ("commit", "--message", "Roost")):
        run(tree, *git, *arguments)
    run(wheels, *PIP, "wheel", "--no-deps", "--no-build-isolation", tree)
    return {"wheel": next(wheels.glob("*.whl")), "git": f"git+{tree.as_uri()}"}


def test_a_git_url_gives_the_same_files_as_the_wheel(sources, tmp_path):
    def contents(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return {entry.filename: entry.CRC for entry in archive.infolist()}

    run(tmp_path, *PIP, "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir", sources["git"])
    assert contents(next(tmp_path.glob("*.whl"))) == contents(sources["wheel"])


@pytest.mark.parametrize("source", ["wheel", "git"] if AFRESH else ["wheel"])
def test_a_new_environment_runs_a_task_a_workflow_and_a_contract(new_stack, sources, source, tmp_path):
    python = tmp_path / "venv/bin/python"
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", "venv")
    # Afresh, pip picks the versions, as it does for a user.
    options = () if AFRESH else ("--constraint", CHECKOUT / "requirements.lock")
    run(tmp_path, *PIP, "--python", python, "install", *options, sources[source])
    found = run(tmp_path, python, "-c", "import sys, roost_worker; print(sys.path, roost_worker.__file__)")
    assert str(CHECKOUT) not in found

    cache = {"ROOST_CACHE_DIR": str(tmp_path / "cache")} if AFRESH else {}
    stack = new_stack(start=False, bin=python.parent, env=cache)
    assert "Everything is installed" in stack.roost("install", timeout=1200).stderr
    stack.up()
    stack.ax("apply", "-f", COUNTER)

    assert Path(f"/proc/{stack.pid('worker-0')}/cmdline").read_bytes().startswith(bytes(python.parent))
    assert count(stack) == 1
    stack.ax("suspend", "counter")
    assert count(stack) == 2

    for name in ("speaker", "listener"):
        run(tmp_path, python.with_name("relay-cli"), "keygen", f"{name}.pem")
    program = shutil.copy(Path(__file__).with_name("first_use.py"), tmp_path)
    assert run(tmp_path, python, program, env=stack.environment()) == "completed Hello, world!\n"

    console = CHECKOUT / "services/api/roost_api/console"
    for file in console.glob("static/**/*.*"):
        path = "" if file.name == "index.html" else file.relative_to(console)
        assert stack.api("GET", f"/console/{path}", token=None).body == file.read_bytes()
