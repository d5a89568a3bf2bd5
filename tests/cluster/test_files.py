"""`roost cluster` and `--env-file`, with nothing running."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost_cli.operator import env_file
from roost_cli.operator.cluster import joining
from roost_cli.operator.cluster.keys import ClusterKeys
from roost_cli.operator.errors import OperatorError
from tests.support.stack import BIN, clean_environment

SAMPLES = Path(__file__).parent / "samples"
GIVEN = {"ROOST_POSTGRES_URL": "postgresql://roost:pg-secret@db/roost", "AWS_SECRET_ACCESS_KEY": "s3-secret"}


def roost(*args, **variables):
    env = {name: value for name, value in clean_environment().items() if not name.startswith("AWS_")}
    return subprocess.run([BIN / "roost", *args], env=env | variables, capture_output=True, text=True, timeout=120)


def init(directory, *args, **variables):
    return roost("cluster", "init", directory, *(args or ("--nats=a", "--nats=b", "--nats=c")), **GIVEN | variables)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    directory = tmp_path_factory.mktemp("made") / "cluster"
    assert init(directory, ROOST_SECRET_KEYS="m" * 40).returncode == 0
    return directory


def holders(directory, secret):
    return {path.parent.name for path in directory.glob("*/*") if secret in path.read_text()} - {"operator"}


def test_a_role_gets_only_its_own_secrets(made):
    keys = ClusterKeys.load(made)
    assert holders(made, "pg-secret") == {"api", "contracts", "controller", "projector"}
    assert holders(made, "s3-secret") == {"controller", "worker"}
    assert holders(made, "m" * 40) == {"api", "worker"}
    assert holders(made, keys.operator_token) == {"api", "contracts", "router", "client"}
    assert holders(made, keys.nats_password("api")) == {"api", "nats-0", "nats-1", "nats-2"}
    assert holders(made, keys.authority.key) == holders(made, keys.nats_seed) == set()
    assert {path.stat().st_mode & 0o077 for path in (made, *made.rglob("*"))} == {0}


def test_a_second_run_keeps_the_keys_and_renews_the_certificates(made, tmp_path):
    again = shutil.copytree(made, tmp_path / "again")
    assert init(again).returncode == 0
    changed = {
        path.name for path in again.rglob("*.*") if path.read_text() != (made / path.relative_to(again)).read_text()
    }
    assert changed == {"cert.pem", "key.pem"}
    assert "is not the key" in init(again, ROOST_KEY="x" * 32).stderr
    (again / "cluster.json").unlink()
    assert "put it back" in init(again).stderr


@pytest.mark.parametrize(
    ("args", "variables", "said"),
    [
        (("--nats=a", "--nats=b"), {}, "3 or 5"),
        (("--nats=nats://a:4222",), {}, "no scheme or port"),
        ((), {"ROOST_POSTGRES_URL": ""}, "set ROOST_POSTGRES_URL"),
        ((), {"ROOST_LEASE_SECONDS": "soon"}, "ROOST_LEASE_SECONDS"),
        ((), {"AWS_CA_BUNDLE": "absent.pem"}, "AWS_CA_BUNDLE"),
    ],
)
def test_bad_choices_are_refused_before_anything_is_written(tmp_path, args, variables, said):
    done = init(tmp_path / "cluster", *args, **variables)
    assert (done.returncode, said in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_a_token_gives_the_workers_files_even_if_it_was_folded(made, tmp_path):
    token = joining.pack(made / "worker")
    joining.unpack(f" {token[:80]}\r\n{token[80:]}\n", tmp_path / "joined")
    files = [
        {path.name: path.read_text() for path in each.iterdir()} for each in (made / "worker", tmp_path / "joined")
    ]
    assert files[0] == files[1]
    for bad, said in ((token[:-8], "cut short"), ("roost_abc", "not a join token"), ("roost-join-2.a", "newer")):
        with pytest.raises(OperatorError, match=said):
            joining.unpack(bad, tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_the_frozen_keys_and_token_still_open(tmp_path):
    keys = ClusterKeys.load(SAMPLES)
    variables = env_file.read(joining.unpack((SAMPLES / "join-token.txt").read_text(), tmp_path / "joined"))
    assert variables["ROOST_KEY"] == keys.key == json.loads((SAMPLES / "cluster.json").read_text())["key"]
    assert variables["ROOST_NATS_URL"] == f"tls://worker:{keys.nats_password('worker')}@nats.example:4222"
    assert Path(variables["ROOST_TLS_CA_FILE"]).read_text() == keys.authority.certificate
    assert "CERTIFICATE" in keys.authority.issue("api", ["api.example"]).certificate


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), min_size=1))
def test_any_value_comes_back_from_an_env_file(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "values.env"
    path.write_text(env_file.render({"A": value, "B": "next"}))
    assert env_file.read(path) == {"A": value, "B": "next"}


def test_an_env_file_is_read_as_people_save_it(tmp_path):
    path = tmp_path / "roost.env"
    path.write_bytes('\ufeff# A note\r\nexport A = "$x y"\r\n\r\nB_FILE=ca.pem\r\nC=\r\n'.encode())
    assert env_file.read(path) == {"A": "$x y", "B_FILE": str(tmp_path / "ca.pem")}
    path.write_text("A=1\n\nthe secret itself\n")
    with pytest.raises(OperatorError, match=r"line 3: write NAME=VALUE, or NAME='VALUE'$"):
        env_file.read(path)


def test_a_service_refuses_tls_files_that_do_not_fit(made):
    serve = ("--env-file", made / "router" / "roost.env", "serve", "router")
    assert "the key must be the certificate's" in roost(*serve, ROOST_TLS_KEY_FILE=made / "api" / "key.pem").stderr
    alone = {"ROOST_NATS_URL": "unused", "ROOST_KEY": "k" * 32, "ROOST_TLS_CERT_FILE": made / "api" / "cert.pem"}
    assert "together, or none" in roost("serve", "router", **alone).stderr


def test_an_operators_token_that_was_given_once_outlasts_a_renewal(tmp_path):
    token = "roost_" + "t" * 64
    assert init(tmp_path, ROOST_OPERATOR_TOKEN=token).returncode == init(tmp_path).returncode == 0
    assert holders(tmp_path, token) == {"api", "contracts", "router", "client"}
