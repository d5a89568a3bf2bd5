import os

import pytest

from roost_cli.operator.machine.install import IMAGE_ARTIFACT, RUNSC_ARTIFACT, pack_runsc
from roost_cli.operator.machine.programs import NATS, RUNSC
from roost_platform.artifacts import Artifacts
from roost_platform.settings import default_cache_dir


def program_that_says(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{version}'\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("program", "version", "new_enough"),
    [
        (NATS, "nats-server: v2.9.10", False),
        (NATS, "nats-server: v2.12.0", True),
        (RUNSC, "runsc version 0.0~20221219.0", False),
        (RUNSC, "runsc version release-20250106.0", True),
    ],
)
def test_a_program_on_path_wins_only_if_new_enough(tmp_path, monkeypatch, program, version, new_enough):
    on_path = program_that_says(tmp_path / "bin" / program.name, version)
    cached = program_that_says(program.cached(tmp_path), "v2.15.1 20240729")
    monkeypatch.setenv("PATH", str(on_path.parent), prepend=os.pathsep)
    assert program.find(tmp_path) == (on_path if new_enough else cached)


def test_the_runsc_artifact_follows_the_programs_bytes_alone_and_old_ones_stay(tmp_path):
    artifacts = Artifacts(tmp_path / "cache")

    def packed(runsc):
        pack_runsc(runsc, tmp_path / "cache")
        return artifacts.named(RUNSC_ARTIFACT)

    first = packed(program_that_says(tmp_path / "a", "one"))
    same = program_that_says(tmp_path / "b", "one")
    same.chmod(0o700)
    os.utime(same, (1, 1))

    assert packed(same) == first
    assert packed(program_that_says(tmp_path / "b", "another")) != first
    assert (artifacts.tree(first) / "runsc").read_bytes() == (tmp_path / "a").read_bytes()


def test_the_default_image_has_its_tools_and_nothing_of_this_machine():
    artifacts = Artifacts(default_cache_dir())
    root = artifacts.tree(artifacts.named(IMAGE_ARTIFACT))
    assert all(os.path.lexists(root / "usr/bin" / tool) for tool in ("python3", "pip", "node", "git", "curl", "ps"))
    assert (root / "etc/ssl/certs/ca-certificates.crt").stat().st_size
    assert not any(os.path.lexists(root / "etc" / name) for name in ("resolv.conf", "hostname"))
    assert not any("Acquire::" in path.read_text() for path in root.glob("etc/apt/apt.conf.d/*"))
    assert all(os.listdir(root / name) == [] for name in (".roost", "dev", "proc", "sys", "workspace"))
    assert os.listdir(root / "tmp") == [".keep"]
