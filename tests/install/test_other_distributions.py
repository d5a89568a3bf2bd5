"""`roost doctor` in a mount namespace that has another os-release and hardly any programs. No real one is run."""

import json
import re
import shutil
import subprocess

import pytest

from roost_cli.operator.machine.install import IMAGE_ARTIFACT
from roost_platform.artifacts import Artifacts
from roost_platform.settings import default_cache_dir
from tests.support.stack import BIN, clean_environment

DISGUISE = """
set -e
mount --bind os-release /etc/os-release
mount -t tmpfs none /usr/lib/postgresql
mount -t tmpfs none /usr/sbin
PATH=$PWD/bin exec "$@"
"""
TOOLS = "e2fsprogs iproute2 nftables skopeo tar umoci util-linux"
DNF = "dnf install e2fsprogs iproute nftables skopeo tar util-linux"


@pytest.fixture
def roost(tmp_path):
    (tmp_path / "bin").mkdir()

    def run(release, *arguments, user=()):
        (tmp_path / "os-release").write_text(release)
        command = ["unshare", "--mount", "sh", "-c", DISGUISE, "sh", *user, BIN / "roost", *arguments]
        env = clean_environment(downloads=True) | {
            "ROOST_CACHE_DIR": str(tmp_path / "a cache"),
            "ROOST_DIR": str(tmp_path),
        }
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120)

    return run


def fixes(roost, release, **options):
    done = roost(release, "doctor", "-o", "json", **options)
    assert (done.returncode, done.stderr) == (1, "")
    return {check["name"]: check["fix"] for check in json.loads(done.stdout) if not check["ok"]}


@pytest.mark.parametrize(
    ("release", "tools", "postgres"),
    [
        ("ID=fedora", DNF, "dnf install postgresql-server"),
        ('ID="rocky"\nID_LIKE="rhel centos fedora"', DNF, "dnf install postgresql-server"),
        ("ID=manjaro\nID_LIKE=arch", f"pacman -S --needed {TOOLS}", "pacman -S --needed postgresql"),
        ('ID="opensuse-leap"\nID_LIKE="suse opensuse"', f"zypper install {TOOLS}", "zypper install postgresql-server"),
    ],
)
def test_doctor_gives_the_distributions_own_command(roost, release, tools, postgres):
    said = fixes(roost, release)
    assert {said[tool] for tool in ("ip", "mkfs.ext4", "mount", "nft", "skopeo")} == {f"run `{tools}`"}
    assert said["umoci"] == f"run `{tools}`" if "umoci" in tools else "opencontainers/umoci/releases" in said["umoci"]
    assert said["postgres"].startswith(f"run `{postgres}`")
    assert re.match(r"get nats-server 2.12 or newer for \w+ from https://", said["nats-server"])
    assert re.match(r"get runsc 20240729 or newer for \w+ from https://", said["runsc"])


def test_ubuntu_is_not_sent_to_an_archive_that_its_apt_does_not_know(roost, tmp_path):
    for program in ("apt-get", "tar", "mount"):
        (tmp_path / "bin" / program).symlink_to("/bin/true")
    said = fixes(roost, "ID=ubuntu\nID_LIKE=debian", user=(shutil.which("unshare"), "--map-user=1000"))
    assert said["nft"] == "run `sudo apt-get install e2fsprogs iproute2 nftables skopeo umoci util-linux`"
    assert said["nats-server"].startswith("get nats-server")


def test_install_on_an_unknown_linux_says_what_is_left_and_its_way_to_the_image_works(roost, tmp_path):
    done = roost("ID=homemade", "install")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "install the package that holds `nft`, which Debian calls nftables" in done.stderr

    _, pack, unpack = re.findall("`(.*?)`", re.search("default image: .*", done.stderr)[0])
    for command in (pack, unpack):
        command = command.replace("image.tar", str(tmp_path / "image.tar"))
        subprocess.run(command, shell=True, cwd=default_cache_dir(), check=True)

    assert "default image" not in fixes(roost, "ID=homemade")
    assert Artifacts(tmp_path / "a cache").named(IMAGE_ARTIFACT) == Artifacts(default_cache_dir()).named(IMAGE_ARTIFACT)
    assert (tmp_path / "a cache/artifacts").stat().st_mode & 0o777 == 0o700
