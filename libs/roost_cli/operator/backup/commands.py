"""Finds the stack or the cluster that `roost backup` and `roost restore` mean, and tells the operator what happened."""

import asyncio
import logging
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from roost_cli.operator import env_file
from roost_cli.operator.backup import archive, keys, restoring, saving
from roost_cli.operator.backup.server import connected, private_nats, refuse_read_models
from roost_cli.operator.config import Credentials, Launch, StackConfig
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import Layout
from roost_cli.operator.stack import control, stores
from roost_cli.operator.stack.plan import PASSED_ON
from roost_cli.operator.stack.state import State, try_lock
from roost_cli.operator.terminal import say, step
from roost_cli.operator.variables import parse_settings
from roost_domain.units import format_bytes
from roost_platform.bus import Bus
from roost_platform.secrets.sealing import SecretSettings

T = TypeVar("T")
_NATS_URL = "ROOST_NATS_URL"


def backup(path: Path, directory: Path | None, *, wait: float | None, with_keys: bool) -> None:
    _stop_on_signals()
    if not path.parent.is_dir():
        raise OperatorError(f"there is no directory {path.parent}; create it, or name another file")
    for each in (path, keys.beside(path)):
        archive.refuse_existing(each)
    with ExitStack() as exits:
        if not _is_cluster(directory):
            is_down = exits.enter_context(_stack_variables(Layout.chosen(directory)))
            wait = None if is_down else wait
        settings = parse_settings(SecretSettings, os.environ)
        file = exits.enter_context(archive.new_file(path))
        writer = archive.Writer(file, settings)
        summary = _run(settings, lambda bus: saving.save(bus, settings, writer, wait))
        if with_keys:
            with archive.new_file(keys.beside(path)) as beside:
                beside.write(env_file.render({x: os.environ[x] for x in keys.NAMES if os.environ.get(x)}).encode())
    print(f"{path}: {_contents(summary)}, {format_bytes(path.stat().st_size)}B")
    if with_keys:
        say(f"It is encrypted, and cannot be restored without {keys.beside(path)}. Keep that file safe, and elsewhere.")
    else:
        say("It is encrypted, and cannot be restored without ROOST_KEY, and ROOST_SECRET_KEYS if that is set.")
    if summary.problems:
        raise OperatorError("\n  ".join(["the backup was written, but:", *summary.problems]))


def restore(path: Path, directory: Path | None, keys_file: Path | None) -> None:
    _stop_on_signals()
    reader = archive.Reader(path)
    layout = None if _is_cluster(directory) else Layout.chosen(directory)
    if layout:
        _refuse_unless_empty(layout.root)
        # A cluster's services have only its own keys, so there a file of others would hide a mismatch.
        if keys_file or keys.beside(path).exists():
            found = env_file.read(keys_file or keys.beside(path))
            os.environ |= {x: found[x] for x in keys.NAMES if x in found and not os.environ.get(x)}
    elif keys_file:
        raise OperatorError("a cluster is restored with the ROOST_KEY that its services have; leave out --keys")
    if not os.environ.get("ROOST_KEY"):
        raise OperatorError(f"{path} is encrypted, and {keys.beside(path)} is not there; give --keys, or set ROOST_KEY")
    settings = parse_settings(SecretSettings, {_NATS_URL: "none yet", **os.environ})
    with step("Checking the backup"):
        summary = reader.verify(settings)
    keys.check_secrets(summary.secrets, settings)
    if url := os.environ.get("ROOST_POSTGRES_URL"):
        asyncio.run(refuse_read_models(url))
    with ExitStack() as exits, step("Restoring") as progress:
        if layout:
            exits.enter_context(_new_stack(layout, path.stat().st_size))
            settings = parse_settings(SecretSettings, os.environ)
        _run(settings, lambda bus: restoring.restore(bus, settings, reader.records(settings), progress))
    print(f"Restored {_contents(summary)}")
    for problem in summary.problems:
        say(f"Warning: {problem}")
    say(f"Start it with `roost up --dir {shlex.quote(str(layout.root))}`." if layout else "Start the services now.")
    say("If the original still runs, both will run its tasks and workflows.")


def _contents(summary: archive.Summary) -> str:
    tasks = f"{summary.tasks} task{'s' * (summary.tasks != 1)}"
    snapshots = f"{summary.snapshots} snapshot{'s' * (summary.snapshots != 1)}"
    return f"everything as of {summary.time:%Y-%m-%dT%H:%M:%SZ}, with {tasks} and {snapshots}"


def _is_cluster(directory: Path | None) -> bool:
    return directory is None and bool(os.environ.get(_NATS_URL) and os.environ.get("ROOST_KEY"))


def _stop_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _run(settings: SecretSettings, work: Callable[[Bus], Awaitable[T]]) -> T:
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # nats-py makes it warn whenever TLS closes.

    async def run() -> T:
        async with connected(settings) as bus:
            return await work(bus)

    return asyncio.run(run())


@contextmanager
def _stack_variables(layout: Layout) -> Iterator[bool]:
    """Makes this process's settings those of the stack's last `up`, and gives whether the stack is down."""
    launch = Launch.load(layout)
    for name in [name for name in os.environ if name.startswith(PASSED_ON) and name != "ROOST_CACHE_DIR"]:
        del os.environ[name]
    os.environ |= launch.service_settings()
    with ExitStack() as exits:
        if lock := try_lock(layout):
            exits.enter_context(lock)
        state = State.load(layout)
        if lock and control.abandoned(layout):
            raise OperatorError(f"the supervisor of {layout.root} is gone; run `roost down` or `roost up` first")
        if not lock and not (state and state.phase == "running"):
            raise OperatorError(f"another `roost` command is at work in {layout.root}; wait for it")
        if lock and launch.nats_program:
            os.environ[_NATS_URL] = exits.enter_context(private_nats(layout, sync=True))
        yield lock is not None


def _held_in(root: Path) -> list[Path]:
    return [each for each in root.iterdir() if each.name != "lost+found"] if root.exists() else []


def _refuse_unless_empty(root: Path) -> None:
    if _held_in(root):
        raise OperatorError(f"{root} is not empty, and a restore replaces nothing; choose another --dir")


@contextmanager
def _new_stack(layout: Layout, size: int) -> Iterator[None]:
    """`stack.json` comes last, and `roost up` refuses data without it. So a killed restore never starts."""
    existed = layout.root.exists()
    _refuse_unless_empty(layout.root)
    layout.create()
    if (lock := try_lock(layout)) is None:
        raise OperatorError(f"another `roost` command is at work in {layout.root}; choose another --dir")
    with lock:
        try:
            with ExitStack() as exits:
                if not os.environ.get(_NATS_URL):
                    if not os.environ.get("ROOST_SNAPSHOT_STORE") and shutil.disk_usage(layout.root).free < size:
                        raise OperatorError(f"{layout.root} has less room than the backup takes; choose another disk")
                    os.environ.setdefault("ROOST_SNAPSHOT_STORE_BYTES", str(stores.room_for_snapshots(layout)))
                    os.environ[_NATS_URL] = exits.enter_context(private_nats(layout, sync=False))
                yield
            subprocess.run(["sync", "--file-system", layout.root], check=True)
            fresh = Credentials.generate(os.environ["ROOST_KEY"])
            StackConfig(fresh.following(os.environ, layout.stack_file, keep_token=True)).save(layout)
        except BaseException:
            for each in _held_in(layout.root) if existed else [layout.root]:
                shutil.rmtree(each) if each.is_dir() else each.unlink()
            raise
