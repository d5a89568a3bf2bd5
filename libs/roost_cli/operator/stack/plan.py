"""Which processes make up a stack, and how each is started, probed and stopped.

A new service needs a name in `serve.SERVICES`, ports in `layout`, and a row in `_SERVICES`.
"""

import json
import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path

from roost_cli.operator.config import LOOPBACK, Launch
from roost_cli.operator.layout import FIRST_WORKER_PORT, LISTENER_PORTS, OPS_PORTS, Layout
from roost_cli.operator.machine.programs import postgres_account, search_path
from roost_cli.operator.serve import python_command
from roost_cli.operator.stack import stores
from roost_cli.operator.stack.health import Probe

PASSED_ON = ("ROOST_", "OTEL_", "AWS_")
SNAPSHOT_SECONDS = 15 * 60


class Stage(IntEnum):
    """The order of stopping: first whatever could wake a task, and last what the others write to."""

    FRONT = 1
    WORKERS = 2
    BACK = 3
    STORES = 4


# Each service's stage, and whether it reads Postgres.
_SERVICES = {
    "api": (Stage.FRONT, True),
    "router": (Stage.FRONT, False),
    "controller": (Stage.FRONT, True),
    "workflows": (Stage.FRONT, False),
    "contracts": (Stage.FRONT, True),
    "projector": (Stage.BACK, True),
}


@dataclass(frozen=True)
class Spec:
    name: str
    stage: Stage
    command: list[str]
    env: dict[str, str] = field(repr=False)
    cwd: Path
    probe: Probe
    stop_signal: int = signal.SIGTERM
    stop_seconds: float = 30
    account: tuple[int, int] | None = None
    descriptors: tuple[int, ...] = ()


def worker_name(index: int) -> str:
    return f"worker-{index}"


def listeners(launch: Launch) -> list[tuple[str, int]]:
    """Every address that the stack will listen on."""
    config = launch.config
    own = {"nats": launch.nats_program, "postgres": launch.postgres_programs}
    offsets = [offset for name, offset in LISTENER_PORTS.items() if name not in own]
    offsets += [*OPS_PORTS.values(), *(FIRST_WORKER_PORT + index for index in _worker_indexes(launch))]
    addresses = [(launch.listen_host, config.port + offset) for offset in dict.fromkeys(offsets)]
    return addresses + [(LOOPBACK, config.port_of(name)) for name, program in own.items() if program]


def _worker_indexes(launch: Launch) -> range:
    return range(launch.config.workers if launch.tasks_can_run else 0)


class Plan:
    def __init__(self, layout: Layout, launch: Launch) -> None:
        self._layout = layout
        self._launch = launch

    def specs(self) -> list[Spec]:
        """What a stack runs besides its workers."""
        specs = []
        if program := self._launch.nats_program:
            specs.append(self._nats(program))
        if programs := self._launch.postgres_programs:
            specs.append(self._postgres(Path(programs)))
        return specs + [self._service(name) for name in _SERVICES]

    def worker(self, index: int, labels: dict[str, str] | None = None) -> Spec:
        """`labels` are its pool's. They add to those that all the stack's workers have."""
        name, port = worker_name(index), self._launch.config.port + FIRST_WORKER_PORT + index
        env = self._environment("worker", port, postgres=False) | {
            "ROOST_WORKER_NAME": name,
            "ROOST_WORKER_DIR": str(self._layout.workers / name),
            "ROOST_SLOTS": str(self._launch.config.slots),
        }
        if labels:
            with suppress(ValueError, TypeError):  # The worker refuses such a setting, and says why.
                env["ROOST_WORKER_LABELS"] = json.dumps(json.loads(env.get("ROOST_WORKER_LABELS", "{}")) | labels)
        command, probe = python_command("serve", "worker"), Probe("http", self._launch.host, port)
        return Spec(name, Stage.WORKERS, command, env, self._layout.root, probe, stop_seconds=SNAPSHOT_SECONDS)

    def _service(self, name: str) -> Spec:
        stage, postgres = _SERVICES[name]
        port = self._launch.config.port + OPS_PORTS[name]
        env = self._environment(name, port, postgres=postgres)
        if name in LISTENER_PORTS:
            env["ROOST_PORT"] = str(self._launch.config.port_of(name))
        if f"{name}-grpc" in LISTENER_PORTS:
            env["ROOST_GRPC_PORT"] = str(self._launch.config.port_of(f"{name}-grpc"))
        if name == "contracts":
            env.setdefault("ROOST_ENABLE_FRAGMENTATION", "true")
            if self._launch.nats_program:
                env["ROOST_LEAF_PORT"] = str(self._launch.config.port_of("nats-leaf"))
        if name == "controller":
            env |= {"ROOST_SCALE_FILE": str(self._layout.scale_file), "ROOST_SLOTS": str(self._launch.config.slots)}
        probe = Probe("http", self._launch.host, port)
        return Spec(name, stage, python_command("serve", name), env, self._layout.root, probe)

    def _environment(self, service: str, ops_port: int, *, postgres: bool) -> dict[str, str]:
        env = {name: value for name, value in os.environ.items() if not name.startswith(PASSED_ON)}
        env |= self._launch.settings_of(service) | {"PATH": search_path(), "ROOST_OPS_PORT": str(ops_port)}
        if not postgres:
            del env["ROOST_POSTGRES_URL"]
        return env

    def _nats(self, program: str) -> Spec:
        probe = Probe("nats", LOOPBACK, self._launch.config.port_of("nats"))
        return Spec("nats", Stage.STORES, [program, "--config", stores.NATS_CONFIG], {}, self._layout.nats, probe)

    def _postgres(self, programs: Path) -> Spec:
        port = self._launch.config.port_of("postgres")
        self._layout.postgres.mkdir(mode=0o700, exist_ok=True)
        directory = stores.open_postgres_dir(self._layout)
        return Spec(
            "postgres",
            Stage.STORES,
            stores.postgres_command(programs, directory, port),
            env={},
            cwd=Path("/"),
            probe=Probe("postgres", LOOPBACK, port),
            stop_signal=signal.SIGINT,  # After SIGTERM it would wait for its clients to leave.
            account=postgres_account(),
            descriptors=(directory,),
        )
