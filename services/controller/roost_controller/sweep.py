"""Finds in the read model what no commit announces, such as a deadline or a lost worker, and what was dropped."""

import asyncpg

from roost_controller.acting import try_each
from roost_controller.reconciler import Reconciler
from roost_platform.leases import Leases
from roost_platform.postgres import transaction

_SWEEP_ROWS = 256
_SELECT = "SELECT atespace, name FROM roost.tasks WHERE"


class Sweep:
    def __init__(self, pool: asyncpg.Pool, leases: Leases, reconciler: Reconciler) -> None:
        self._pool = pool
        self._leases = leases
        self._reconciler = reconciler
        self._sessions: set[str] | None = None
        self._offsets = {"<> 'Pending'": 0, "= 'Pending'": 0}

    async def watch_leases(self) -> None:
        """Apart from `run`, so that leases end while Postgres is away."""
        self._sessions = await self._leases.end_silent()

    async def run(self) -> None:
        if self._sessions is None:
            return
        async with transaction(self._pool) as connection:
            orphans = await connection.fetch(
                f"{_SELECT} holder_session IS NOT NULL AND holder_session <> ALL($1) LIMIT {_SWEEP_ROWS}",
                list(self._sessions),
            )
            # Apart, so that a long queue for slots delays no deadline or deletion. Each pages round.
            due = []
            for phase, offset in self._offsets.items():
                query = f"{_SELECT} due_at <= now() AND phase {phase} ORDER BY due_at LIMIT {_SWEEP_ROWS} OFFSET $1"
                rows = await connection.fetch(query, offset)
                self._offsets[phase] = offset + _SWEEP_ROWS if len(rows) == _SWEEP_ROWS else 0
                due += rows
        reconciler, lost = self._reconciler, {tuple(row) for row in orphans}
        keys = dict.fromkeys([*(key for key in map(tuple, due) if not reconciler.is_placing(key)), *lost])
        await try_each("reconcile", lambda key: reconciler.reconcile(key, check_holder=key in lost), list(keys))
