"""Where a stack keeps things, and which ports it uses."""

import os
from dataclasses import dataclass
from pathlib import Path

from roost_cli.operator.errors import OperatorError
from roost_domain.pools import STACK_WORKERS

PORTS_PER_STACK = 20
MAX_WORKERS = STACK_WORKERS

# Offsets from the stack's first port. None is left, so the contracts service has one for both uses.
LISTENER_PORTS = {
    "api": 0,
    "api-grpc": 1,
    "router": 2,
    "router-grpc": 3,
    "contracts": 4,
    "nats": 5,
    "postgres": 6,
    "nats-leaf": 19,
}
OPS_PORTS = {"api": 7, "router": 8, "controller": 9, "projector": 10, "workflows": 11, "contracts": 4}
FIRST_WORKER_PORT = 12


@dataclass(frozen=True)
class Layout:
    root: Path

    @classmethod
    def chosen(cls, directory: Path | None) -> "Layout":
        return cls(Path(directory or os.environ.get("ROOST_DIR") or "~/.roost").expanduser().resolve())

    @property
    def stack_file(self) -> Path:
        return self.root / "stack.json"

    @property
    def client_file(self) -> Path:
        return self.root / "client.json"

    @property
    def launch_file(self) -> Path:
        return self.root / "run" / "launch.json"

    @property
    def state_file(self) -> Path:
        return self.root / "run" / "state.json"

    @property
    def scale_file(self) -> Path:
        return self.root / "run" / "scale.json"

    @property
    def roster_file(self) -> Path:
        return self.root / "run" / "roster.json"

    @property
    def lock_file(self) -> Path:
        return self.root / "run" / "lock"

    @property
    def nats(self) -> Path:
        return self.root / "nats"

    @property
    def postgres(self) -> Path:
        return self.root / "postgres"

    @property
    def workers(self) -> Path:
        return self.root / "workers"

    def log(self, name: str) -> Path:
        return self.root / "logs" / f"{name}.log"

    def not_running(self) -> OperatorError:
        return OperatorError(f"no stack is running in {self.root}; start one with `roost up`, or give its --dir")

    def create(self) -> None:
        for directory in (self.root, self.root / "run", self.root / "logs", self.nats, self.workers):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
