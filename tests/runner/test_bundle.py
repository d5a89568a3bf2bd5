import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import roost_runner
from roost_platform.artifacts import Artifacts
from roost_worker.guests.bundle import ensure_bundle
from tests.runner.client import tar_of
from tests.runner.gvisor import WALL, installed
from tests.support.waiting import eventually

SOURCE = Path(roost_runner.__file__).parent


def test_the_same_inputs_give_the_same_digest_anywhere_and_at_once(bundle, tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "elsewhere")
    with ThreadPoolExecutor() as pool:
        digests = pool.map(lambda _: ensure_bundle(Artifacts(tmp_path), copy), range(2))
    assert set(digests) == {bundle.name}


def test_a_cached_bundle_runs_no_program(artifacts, bundle, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert ensure_bundle(artifacts) == bundle.name


def test_a_changed_runner_gives_a_new_bundle_and_keeps_the_old(artifacts, bundle, tmp_path):
    copy = shutil.copytree(SOURCE, tmp_path / "changed")
    with (copy / "main.py").open("a") as file:
        file.write("CHANGED = True\n")
    assert ensure_bundle(artifacts, copy) != bundle.name
    assert artifacts.archive(bundle.name).exists()


def test_a_broken_runner_is_not_bundled(artifacts, tmp_path):
    (tmp_path / "main.py").write_text("import no_such_module\n")
    with pytest.raises(RuntimeError, match="no_such_module"):
        ensure_bundle(artifacts, tmp_path)


def test_the_bundle_refers_to_nothing_outside_itself(bundle):
    files = [path for path in bundle.rglob("*") if not path.is_dir()]
    assert not any(path.is_symlink() or os.fsencode(SOURCE) in path.read_bytes() for path in files)
    manifest = json.loads((bundle / "bundle.json").read_text())
    assert manifest.keys() == {"format", "protocol", "args", "env"}
    assert (manifest["format"], manifest["protocol"], manifest["args"][0]) == (1, 1, "/.roost/ax-task-runner")
    assert not any("python" in argument or sys.prefix in argument for argument in manifest["args"][1:])


def test_the_bundle_is_pid_1_in_an_empty_root(boot, bundle, tmp_path):
    (tmp_path / "root").mkdir()
    sandbox, client = boot(tmp_path / "root")
    # The only program here is the bundle's own interpreter.
    interpreter = json.loads((bundle / "bundle.json").read_text())["args"][:-1]
    script = """
import os, socket
print(os.getppid(), open("/proc/1/comm").read().strip(), open("note").read(), flush=True)
relay = socket.socket()
relay.connect(("127.0.0.1", 80))
os.write(1, relay.recv(99))
"""
    client.configure(hostname="refused")
    assert client.write(".", tar_of({"note": b"noted"})) == {"exit": 0}
    assert client.read("note").extractfile("note").read() == b"noted"
    with sandbox.wall_socket() as wall:
        wall.settimeout(30)
        wall.bind((WALL, 80))
        wall.listen()
        client.configure(run=2, command=[*interpreter, script])
        with wall.accept()[0] as peer:
            peer.sendall(b"relayed")
    watch = client.open("watch")
    assert (watch.message(), watch.out) == ({"exited": {"run": 2, "code": 0}}, b"1 ax-task-runner noted\nrelayed")


def test_terminals_signals_and_restores_work_under_gvisor(boot):
    sandbox, client = boot(installed("default-image"))
    client.configure(command=["bash", "--norc"], tty=True)
    client.sh("for s in TERM INT HUP QUIT TSTP SEGV USR1; do kill -$s 1; done")
    terminal = client.open("attach", rows=30, cols=100)
    terminal.type(b"kept=41; sh -c 'trap \"stty size\" WINCH; stty size; while :; do sleep 0.05; done'\n")
    terminal.expect(b"30 100")
    client.exec("trap 'echo >hup' HUP; sleep 99 & echo up; wait").expect(b"up")

    sandbox.move()

    eventually(lambda: "hup" in client.sh("ls"))
    terminal = client.open("attach", rows=40, cols=50)
    terminal.expect(b"40 50")
    terminal.out.clear()
    terminal.type(b"\x03")
    terminal.expect(b"# ")
    terminal.type(b"exit $((kept + 1))\n")
    assert terminal.message() == {"exit": 42}
    client.sh("setsid sleep 99 &")
    assert client.call("kill") == {"ok": True}
    assert client.sh("exec cat /proc/[0-9]*/comm").split() == ["ax-task-runner", "cat"]
