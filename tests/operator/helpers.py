"""What the operator's tests observe: a stack's rows, its processes, and a task that counts in memory."""

import json
import os
from contextlib import suppress
from pathlib import Path

from roost_cli.operator.stack.state import Process

COUNTER = Path(__file__).parents[2] / "examples" / "counter.yaml"
SERVICES = {"api", "router", "controller", "workflows", "contracts", "projector"}


def rows(stack):
    return {row["name"]: row for row in json.loads(stack.roost("status", "-o", "json").stdout)}


def count(stack):
    response = stack.request("default/counter")
    assert response.status == 200, response.text
    return int(response.text)


def processes_of(stack):
    """Every live process that descends from the supervisor, or works in the stack's directory, with its command."""
    parents, found = {}, set()
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(entry.name)] = int((entry / "stat").read_text().rpartition(")")[2].split()[1])
            if (entry / "cwd").readlink().is_relative_to(stack.dir) or bytes(stack.dir) in _command(entry.name):
                found.add(int(entry.name))
    while more := {pid for pid, parent in parents.items() if parent in found} - found:
        found |= more
    return {process: _command(pid) for pid in found - {os.getpid()} if (process := Process.of(pid)).alive()}


def _command(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def assert_nothing_left(stack, seen):
    """`seen` is what `processes_of` gave while the stack ran. Its namespaces and mounts go with those processes."""
    assert {process: command for process, command in seen.items() if process.alive()} == {}
    assert processes_of(stack) == {}
    assert str(stack.dir) not in Path("/proc/self/mountinfo").read_text()
    assert [file for file in Path("/sys/block").glob("loop*/loop/backing_file") if _names(file, stack.dir)] == []


def _names(file, directory):
    with suppress(OSError):
        return str(directory) in file.read_text()
