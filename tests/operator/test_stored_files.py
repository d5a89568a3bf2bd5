"""The files in `samples` are frozen: every later Roost must read them."""

import shutil
from pathlib import Path

import pytest

from roost_cli.operator.config import Launch, StackConfig
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import Layout
from roost_cli.operator.stack.state import State

SAMPLES = Layout(Path(__file__).with_name("samples"))


def test_format_1_is_read_and_written_back_the_same(tmp_path):
    launch, state = Launch.load(SAMPLES), State.load(SAMPLES)
    assert (launch.config.port, launch.config.workers, launch.config.slots) == (9000, 2, 3)
    assert launch.service_settings()["ROOST_NATS_URL"] == "nats://services:sample-nats@127.0.0.1:9005"
    assert not state.supervisor.alive() and state.members[0].pid is None

    copy = Layout(tmp_path)
    copy.create()
    launch.save(copy)
    state.save(copy)
    for name in ("stack.json", "client.json", "run/launch.json", "run/state.json"):
        assert (tmp_path / name).read_text() == (SAMPLES.root / name).read_text()


def test_a_stack_file_saved_by_a_windows_editor_reads_the_same(tmp_path):
    (tmp_path / "stack.json").write_text(SAMPLES.stack_file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert StackConfig.load(Layout(tmp_path)) == StackConfig.load(SAMPLES)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "damaged"), ("[]", "damaged"), ('{"format": 1}', "damaged"), ('{"format": 2}', "upgrade Roost")],
)
def test_a_stack_file_that_cannot_be_read_is_refused(tmp_path, text, cause):
    (tmp_path / "stack.json").write_text(text)
    with pytest.raises(OperatorError, match=cause):
        StackConfig.load(Layout(tmp_path))


def test_another_key_is_refused_because_snapshots_need_the_first(new_stack):
    stack = new_stack(start=False, env={"ROOST_KEY": "k" * 32})
    stack.dir.mkdir()
    shutil.copy(SAMPLES.stack_file, stack.dir)
    done = stack.up(check=False)
    assert done.returncode == 1 and "ROOST_KEY is not the key" in done.stderr
    assert stack.layout.stack_file.read_text() == SAMPLES.stack_file.read_text()
