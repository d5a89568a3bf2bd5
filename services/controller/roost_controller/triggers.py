"""Two ways of learning that a task needs a look.

Commits come at once, through a consumer that the replicas share and that remembers its place while they are down.
Most are marked as settled by their writer, and cost no load.
The sweep of the read model finds what no commit announces, such as a deadline or a lost worker, and whatever was
dropped on the way.
"""

import asyncio
import json
import logging
from contextlib import suppress
from itertools import count

import asyncpg
import nats.errors
from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig

from roost_controller.reconciler import Reconciler
from roost_domain.errors import UnavailableError
from roost_domain.tasks.evolve import TASK
from roost_platform.bus import reaching_nats
from roost_platform.commits import SETTLED
from roost_platform.leases import Leases
from roost_platform.postgres import transaction
from roost_platform.repository import Key
from roost_platform.streams import Stream

logger = logging.getLogger(__name__)
_CONSUMER = "controller"
_BATCH = 32
_FETCH = 128
_GATHER_SECONDS = 0.02
"""While the log is busy with commits that need nothing. Passing over many at once costs far less."""
_SWEEP_ROWS = 256
_SELECT = "SELECT atespace, name FROM roost.tasks WHERE"


def _key(message: Msg) -> Key:
    return tuple(message.subject.split(".")[3:5])


async def follow_commits(log: Stream, reconciler: Reconciler) -> None:
    """Until NATS goes away."""
    config = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, ack_wait=10, max_deliver=3)
    with reaching_nats():
        subject = f"{log.prefix}.{TASK.kind}.>"
        subscription = await log.bus.jetstream.pull_subscribe(subject, _CONSUMER, log.name, config)
        try:
            while log.bus.nats.is_connected:
                with suppress(TimeoutError):
                    # nats-py holds back a batch that is not full, so only a backlog is fetched in batches.
                    messages = await subscription.fetch(1, timeout=2)
                    if messages[0].metadata.num_pending:
                        messages += await _backlog(log)
                    is_settled = {_key(each): SETTLED in (each.headers or {}) for each in messages}
                    keys = [key for key, settled in is_settled.items() if not settled or reconciler.is_placing(key)]
                    await _reconcile_all(reconciler, dict.fromkeys(keys, False))
                    for message in messages:
                        await message.ack()
                    if len(messages) > 1 and not keys:
                        await asyncio.sleep(_GATHER_SECONDS)
        finally:
            with suppress(nats.errors.Error):
                await subscription.unsubscribe()


async def _backlog(log: Stream) -> list[Msg]:
    """What waits in the consumer now. A reply that cannot be acknowledged says that there is no more."""
    left = count(_FETCH - 1, -1)
    replies = await log.bus.collect(
        f"$JS.API.CONSUMER.MSG.NEXT.{log.name}.{_CONSUMER}",
        json.dumps({"batch": _FETCH, "no_wait": True}).encode(),
        is_last=lambda reply: not (reply.reply and next(left)),
    )
    return [each for each in replies if each.reply]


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
        keys = {tuple(row): False for row in due if not self._reconciler.is_placing(tuple(row))}
        await _reconcile_all(self._reconciler, keys | {tuple(row): True for row in orphans})


async def _reconcile_all(reconciler: Reconciler, check_holder: dict[Key, bool]) -> None:
    async def one(key: Key) -> None:
        try:
            await reconciler.reconcile(key, check_holder=check_holder[key])
        except UnavailableError as error:
            logger.warning("%s", error)
        except Exception:
            logger.exception("could not reconcile %s", "/".join(key))

    keys = list(check_holder)
    for start in range(0, len(keys), _BATCH):
        await asyncio.gather(*map(one, keys[start : start + _BATCH]))
