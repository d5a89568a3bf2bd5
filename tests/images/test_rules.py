"""Names and the operator's rules, as pure functions."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from pydantic import ValidationError

from roost_domain.tasks.facts import Image
from roost_platform.images.documents import Configuration
from roost_platform.images.errors import UnusableImageError
from roost_platform.images.references import parse
from roost_platform.images.rules import admit, check_addresses, is_insecure

DIGEST = "sha256:" + "ab" * 32


def test_names_become_what_skopeo_takes():
    sources = {
        "busybox": "docker://busybox:latest",
        "team/agent:v1.2": "docker://team/agent:v1.2",
        "docker://localhost/a": "docker://localhost/a:latest",
        f"Registry.Example:5000/a/b:v1@{DIGEST}": f"docker://registry.example:5000/a/b@{DIGEST}",
        "oci:/srv/my images/a:v1": "oci:/srv/my images/a:v1",
        "docker-archive:/srv/a.tar:team/agent:v1": "docker-archive:/srv/a.tar:team/agent:v1",
    }
    assert {text: parse(text).source for text in sources} == sources
    assert [parse(text).registry for text in ("team/agent", "a.b:1", "localhost/a", "b:1/a")] == [
        *("", "", "localhost", "b:1")
    ]


@pytest.mark.parametrize(
    "text",
    [
        *("--help", "-a/b", "a b", "a\n", "Agent", "a:", "a@sha256:12", "https://a.example/b", "me:pw@a.example/b"),
        *("dir:/srv", "docker-daemon:a", "containers-storage:a", "tarball:/a", "oci:relative", "oci:/a\0", "oci:/a:-b"),
    ],
)
def test_other_text_is_refused_with_the_forms_that_work(text):
    with pytest.raises(UnusableImageError, match="write "):
        parse(text)


@examples(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"aB1-_.:/@ \n", "oci:", "dir:", "docker://", "localhost", DIGEST])).map("".join))
def test_whatever_is_accepted_has_a_known_transport_and_means_the_same_when_read_again(text):
    try:
        source = parse(text).source
    except UnusableImageError:
        return
    assert re.fullmatch(r"docker://\w[\w.:/@-]*|oci:/.*", source)
    assert parse(source).source == source


def test_the_allowlist_matches_whole_hosts_ports_and_path_components(settings):
    listed = settings(registries="a.example, B.example:5000/team/", insecure_registries="c.example")
    allowed = ["a.example/x", "b.example:5000/team/x", "c.example/x"]
    assert [is_insecure(admit(text, listed), listed) for text in allowed] == [False, False, True]
    for text in ("a.example.net/x", "a.example:1/x", "b.example:5000/teams/x", "b.example/team/x", "x", "a.example"):
        with pytest.raises(UnusableImageError, match="ROOST_IMAGE_REGISTRIES"):
            admit(text, listed)
        assert not is_insecure(admit(text, settings(registries="*")), listed)


@pytest.mark.parametrize("wrong", [{"registries": "https://a.example"}, {"insecure_registries": "*"}, {"dirs": "here"}])
def test_a_wrong_setting_is_refused(settings, wrong):
    with pytest.raises(ValidationError, match="write "):
        settings(**wrong)


def test_one_private_address_among_a_registrys_refuses_it():
    public = ["93.184.216.34", "2600::1", "64:ff9b::5db8:d822"]
    check_addresses(public)
    private = "127.0.0.1 0.0.0.0 10.1.2.3 100.64.0.1 169.254.1.1 224.0.0.1 ::1 fd00::1 fe80::1 fec0::1"
    for address in [*private.split(), "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::", "168.63.129.16"]:
        with pytest.raises(UnusableImageError, match="private address"):
            check_addresses([*public, address])


def test_a_path_counts_as_where_its_links_lead(settings, tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "alias").symlink_to("images")
    (tmp_path / "images/out").symlink_to("../private")
    (tmp_path / "images/colon").symlink_to("out:tag")
    listed = settings(dirs=str(tmp_path / "alias"))
    assert admit(f"oci:{tmp_path}/alias/a:v1", listed).source == f"oci:{tmp_path}/images/a:v1"
    for path in ("images/out", "images/../private", "images-2/a", "images/colon"):
        with pytest.raises(UnusableImageError, match="ROOST_IMAGE_DIRS"):
            admit(f"oci:{tmp_path}/{path}", listed)


def image(config, **fields):
    return Configuration.read(json.dumps({"rootfs": {}, "config": config} | fields).encode()).image(DIGEST)


def test_an_images_settings_are_read_as_builders_write_them():
    assert image(None) == image({"Entrypoint": None, "Env": None, "User": "", "WorkingDir": ""}) == Image(digest=DIGEST)
    config = {"Entrypoint": [""], "Cmd": ["a"], "Env": ["A=1", "A=b=c", "BARE", "E="], "WorkingDir": "app"}
    assert image(config) == Image(digest=DIGEST, command=["a"], env={"A": "b=c", "E": ""}, workdir="/app")
    for words, config, fields in [
        ("built for 'windows", {}, {"os": "windows"}),
        ("config.Cmd", {"Cmd": "a"}, {}),
        ("config.Env.0", {"Env": ["A=\0"]}, {}),
        ("over 128 KiB", {"Env": ["A=" + "a" * 200_000]}, {}),
        ("diff_ids", {}, {"rootfs": {"diff_ids": ["sha256:../../a"]}}),
    ]:
        with pytest.raises(UnusableImageError, match=words):
            image(config, **fields)
