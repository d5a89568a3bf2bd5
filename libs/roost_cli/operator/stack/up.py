"""`roost up`. What can be refused is refused before a process starts, and a failed start leaves none running."""

import dataclasses
import errno
import os
import shlex
import signal
import socket
import time
from pathlib import Path

from roost_cli.operator.admin.console import console_link
from roost_cli.operator.config import Credentials, Launch, StackConfig
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.layout import PORTS_PER_STACK, Layout
from roost_cli.operator.machine import doctor, programs
from roost_cli.operator.machine.install import install
from roost_cli.operator.stack import control, logs, plan, stores
from roost_cli.operator.stack.state import Member, Process, State, try_lock
from roost_cli.operator.terminal import say, step
from roost_cli.operator.variables import parse_settings
from roost_platform.secrets.sealing import SecretSettings
from roost_platform.settings import default_cache_dir

_READY_SECONDS = 120
_MAX_EARLY_RESTARTS = 2


def up(layout: Layout, choices: dict[str, int], *, detach: bool) -> None:
    """`choices` holds those of port, workers and slots that were given. The others stay as they were."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    layout.create()
    lock = try_lock(layout)
    if lock is None:
        raise OperatorError(
            f"a stack is already up in {layout.root}; stop it with `roost down`, or choose another --dir"
        )
    with lock:
        if control.abandoned(layout):
            for loss in control.stop_abandoned(layout, lock):
                say(f"Warning: {loss}")
        launch = _prepare(layout, choices)
        supervisor = control.start_supervisor(layout, lock, "run")
    try:
        _wait_until_ready(layout, supervisor)
    except (OperatorError, KeyboardInterrupt):
        control.stop(layout)
        raise
    try:
        _announce(layout, launch, detach=detach)
        if not detach:
            _stay(layout, supervisor)
    except KeyboardInterrupt:
        control.stop(layout)


def _prepare(layout: Layout, choices: dict[str, int]) -> Launch:
    cache = default_cache_dir()
    settings = {name: value for name, value in os.environ.items() if name.startswith(plan.PASSED_ON) and value}
    if "ROOST_TLS_CERT_FILE" in settings:
        raise OperatorError("`roost up` does not speak TLS; unset ROOST_TLS_*, or use `roost cluster init`")
    settings["ROOST_CACHE_DIR"] = str(cache)
    if "ROOST_NATS_URL" not in settings:
        settings.setdefault("ROOST_SNAPSHOT_STORE_BYTES", str(stores.room_for_snapshots(layout)))
    remembered = _remembered(layout, settings.get("ROOST_KEY"))
    credentials = remembered.credentials.following(settings, layout.stack_file, keep_token=False)
    config = dataclasses.replace(remembered, credentials=credentials, **choices)
    own_nats, own_postgres = "ROOST_NATS_URL" not in settings, "ROOST_POSTGRES_URL" not in settings
    if not (own_nats and own_postgres):
        _check_outside(settings)
    install(cache, nats=own_nats, postgres=own_postgres)
    launch = Launch(
        config,
        nats_program=str(_nats_program(cache)) if own_nats else None,
        postgres_programs=str(_postgres_programs(layout)) if own_postgres else None,
        tasks_can_run=all(check.ok for check in doctor.task_checks(cache)),
        settings=settings,
    )
    parse_settings(SecretSettings, launch.service_settings())
    _check_ports(launch)
    launch.save(layout)
    if launch.nats_program:
        stores.configure_nats(layout, config, launch.listen_host)
    if launch.postgres_programs and stores.postgres_major(layout) is None:
        with step("Creating the database"):
            stores.create_postgres(layout, config, Path(launch.postgres_programs))
    elif launch.postgres_programs:
        stores.hand_over_postgres(layout)
    return launch


def _remembered(layout: Layout, key: str | None) -> StackConfig:
    if config := StackConfig.load(layout):
        return config
    if (layout.nats / "jetstream").exists():
        raise OperatorError(f"{layout.stack_file} is missing, and holds the key to this stack's data; put it back")
    return StackConfig(Credentials.generate(key))


def _check_outside(settings: dict[str, str]) -> None:
    from roost_cli.operator.stack import outside

    if url := settings.get("ROOST_NATS_URL"):
        outside.check_nats(url)
    if url := settings.get("ROOST_POSTGRES_URL"):
        outside.check_postgres(url)


def _nats_program(cache: Path) -> Path:
    if found := programs.NATS.find(cache):
        return found
    raise OperatorError(str(doctor.nats_check(cache)))


def _postgres_programs(layout: Layout) -> Path:
    major = stores.postgres_major(layout)
    if found := programs.find_postgres(major):
        return found
    if not (check := doctor.postgres_check()).ok:
        raise OperatorError(str(check))
    raise OperatorError(
        f"{layout.postgres} was made by PostgreSQL {major}, which is not installed. "
        "Remove that directory: it holds only read models, which are then made again from the log"
    )


def _check_ports(launch: Launch) -> None:
    for host, port in plan.listeners(launch):
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise OperatorError(
                    f"port {port} is in use. A stack takes {PORTS_PER_STACK} ports, here from {launch.config.port} on; "
                    "stop what holds it, or choose another --port"
                ) from None
            raise OperatorError(f"cannot listen: {error.strerror}; check ROOST_HOST and --port") from None


def _wait_until_ready(layout: Layout, supervisor: Process) -> None:
    deadline = time.monotonic() + _READY_SECONDS
    ready: set[Process | None] = set()

    def is_ready(member: Member) -> bool:
        """One that has answered is not asked again: Postgres starts a process for each probe."""
        if member.process not in ready and member.healthy():
            ready.add(member.process)
        return member.process in ready

    with step("Starting Roost") as progress:
        while waiting := [member for member in _members(layout, supervisor) if not is_ready(member)]:
            for member in waiting:
                if member.restarts >= _MAX_EARLY_RESTARTS:
                    raise OperatorError(f"{member.name} cannot start. {_last_words(layout, member.name)}")
            if time.monotonic() > deadline:
                name = waiting[0].name
                raise OperatorError(f"{name} is not ready after {_READY_SECONDS} s. {_last_words(layout, name)}")
            progress(f"waiting for {', '.join(member.name for member in waiting)}")
            time.sleep(control.POLL_SECONDS)


def _members(layout: Layout, supervisor: Process) -> list[Member]:
    state = State.load(layout)
    if state is None or state.phase != "running" or not supervisor.alive():
        raise OperatorError(f"the stack stopped while it was starting. {logs.tail(layout.log('supervisor'))}")
    return state.members


def _last_words(layout: Layout, name: str) -> str:
    """A program that could not even be run has left its reason in the supervisor's log."""
    log = layout.log(name)
    return logs.tail(log if log.exists() and log.stat().st_size else layout.log("supervisor"))


def _announce(layout: Layout, launch: Launch, *, detach: bool) -> None:
    where = "" if layout == Layout.chosen(None) else f" --dir {shlex.quote(str(layout.root))}"
    say(f"Roost is up: API at {launch.url('api')}, router at {launch.url('router')}, logs in {layout.log('').parent}")
    say(f"Sign in to the console: {console_link(launch.url('api'), launch.token)}")
    if where:
        say(f'Point `ax` at it with: eval "$(roost env{where})"')
    if not launch.tasks_can_run:
        say("No worker was started, so tasks cannot run and will stay Pending:")
        for check in doctor.task_checks(default_cache_dir()):
            if not check.ok:
                say(f"  {check}")
    say(f"Stop it with `roost down{where}`." if detach else "Press Ctrl-C to stop it.")


def _stay(layout: Layout, supervisor: Process) -> None:
    os.waitpid(supervisor.pid, 0)
    state = State.load(layout)
    if state and state.supervisor == supervisor and state.phase != "stopped":
        control.stop(layout)
        raise OperatorError(f"the supervisor ended, so the stack was stopped. {logs.tail(layout.log('supervisor'))}")
    say("Roost has stopped.")
