"""What the demos share: a stack of their own, and a way to show and check each step."""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from roost_cli.operator.config import Launch
from roost_cli.operator.layout import PORTS_PER_STACK, Layout
from roost_worker.actors import leftovers


class Failure(Exception):
    pass


class Demo:
    def __init__(self, directory: Path, port: int) -> None:
        self.directory = directory
        self.port = port

    def run(self, command: str, *arguments: str) -> str:
        """Run `roost`, `ax` or `relay-cli`. ROOST_DIR makes this stack their default one."""
        elsewhere = ("AX_", "RELAY_", "ROOST_NATS_URL", "ROOST_POSTGRES_URL")
        env = {name: value for name, value in os.environ.items() if not name.startswith(elsewhere)}
        done = subprocess.run(
            [Path(sys.executable).with_name(command), *arguments],
            env=env | {"ROOST_DIR": str(self.directory)},
            capture_output=True,
            text=True,
            timeout=900,
        )
        if done.returncode:
            sys.exit(f"`{shlex.join([command, *arguments])}` failed:\n{done.stderr}")
        return done.stdout.strip()

    def show(self, line: str) -> None:
        with timed(line):
            self.run(*shlex.split(line))

    def ax(self, line: str) -> str:
        """Show the command, and what it printed."""
        with timed(f"ax {line}"):
            printed = self.run("ax", *shlex.split(line))
        quote(printed)
        return printed

    def client_settings(self) -> dict[str, str]:
        """What `roost env` prints."""
        return Launch.load(Layout(self.directory)).client_settings()


def free_ports() -> int:
    for first in range(28080, 32000, PORTS_PER_STACK):
        with suppress(OSError):
            for port in range(first, first + PORTS_PER_STACK):
                socket.create_server(("127.0.0.1", port)).close()
            return first
    sys.exit(f"Found no {PORTS_PER_STACK} free ports in a row.")


def need_root(recipe: str) -> None:
    if os.geteuid() != 0:
        sys.exit(f"Sandboxes need root. Run `./bootstrap {recipe}`, which uses sudo.")


@contextmanager
def own_stack(port: int | None, flags: str = "") -> Iterator[Demo]:
    """Up for the length of the block, in a temporary directory."""
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(prefix="roost-demo-") as directory:
        demo = Demo(Path(directory), port or free_ports())
        try:
            demo.show(" ".join(["roost up --detach", *flags.split(), f"--port {demo.port}"]))
            yield demo
        except Failure as failure:
            sys.exit(str(failure))
        finally:
            demo.run("roost", "down")


@contextmanager
def timed(title: str) -> Iterator[None]:
    began = time.monotonic()
    yield
    print(f"{(time.monotonic() - began) * 1000:7.0f} ms  {title}", flush=True)


def check(holds: object, claim: str) -> None:
    if not holds:
        raise Failure(f"It is not so that {claim}.")
    print(f"{'ok':>10}  {claim}")


def quote(text: str) -> None:
    print(textwrap.indent(text.rstrip(), " " * 12 + "| ", lambda line: True))


def until(holds: Callable[[], object], title: str) -> None:
    deadline = time.monotonic() + 300
    with timed(title):
        while not holds():
            if time.monotonic() > deadline:
                raise Failure(f"Waited in vain until {title}.")
            time.sleep(0.25)


def live_sandboxes(directory: Path) -> set[Path]:
    """Those that hold an actor and have a process. A spare holds none."""

    def look() -> set[Path]:
        commands = b""
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with suppress(OSError):
                commands += path.read_bytes()
        found = (sandbox for worker in directory.glob("workers/*") for sandbox in leftovers.find(worker))
        return {sandbox for sandbox in found if sandbox.name.encode() in commands and leftovers.read_mark(sandbox)}

    # One look takes time, and could count both a sandbox and its successor. What two looks see was there at once.
    return look() & look()
