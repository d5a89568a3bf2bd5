"""What a stack's processes use of the machine."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

from roost_cli.operator.stack.state import State
from roost_worker.sandbox.processes import cpu_seconds as process_cpu_seconds


def _pids(stack):
    state = State.load(stack.layout)
    return {"supervisor": state.supervisor.pid} | {member.name: member.pid for member in state.members}


def _cpu_seconds(pid):
    """With its children, living or reaped: Postgres's backends, and a worker's sandboxes."""
    with suppress(FileNotFoundError, ProcessLookupError):
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        children = [
            int(each)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for each in (task / "children").read_text().split()
        ]
        return ticks / os.sysconf("SC_CLK_TCK") + sum(map(_cpu_seconds, children))
    return 0


def workers_own_cpu_seconds(stack):
    """Without their sandboxes, and the programs that they run."""
    return sum(process_cpu_seconds(pid) for name, pid in _pids(stack).items() if name.startswith("worker"))


def cpu_seconds(stack):
    used = Counter({name: _cpu_seconds(pid) for name, pid in _pids(stack).items() if name != "supervisor"})
    used["benchmark"] = sum(os.times()[:2])
    return used


def megabytes(stack):
    """Resident."""
    pages = {name: int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for name, pid in _pids(stack).items()}
    return {name: round(count * os.sysconf("SC_PAGE_SIZE") / 1e6) for name, count in pages.items()}


def descriptors(stack):
    return {name: len(os.listdir(f"/proc/{pid}/fd")) for name, pid in _pids(stack).items()}


def print_cpu(title, used, count):
    print(f"{title}:", ", ".join(f"{name} {seconds / count * 1000:.2f}" for name, seconds in used.most_common()))
