"""Everything that the api can do, whatever the transport. The transport authenticates and authorises."""

import ssl
from dataclasses import dataclass, field
from typing import Self, TypeVar

from roost_api.approvals.operations import ApprovalDesk
from roost_api.changes.feed import ChangeFeed
from roost_api.config.operations import Configs
from roost_api.fleet.overview import Overviews
from roost_api.fleet.pools import Pools
from roost_api.fleet.workers import Workers
from roost_api.tasks.lists import TaskLists
from roost_api.tasks.logs import Logs
from roost_api.tasks.operations import Tasks
from roost_api.tasks.sessions import Sessions
from roost_api.usage.operations import UsageDesk
from roost_api.workflows.operations import Workflows
from roost_platform import tls
from roost_platform.accounts import Accounts
from roost_platform.auth import Tokens
from roost_platform.bus import Bus
from roost_platform.http import calls
from roost_platform.postgres import open_pool
from roost_platform.quotas.rates import Rates
from roost_platform.reads import Reads
from roost_platform.relay.forwarding import Forwarder, forwarding_to
from roost_platform.settings import PostgresSettings
from roost_platform.shell import Service
from roost_platform.tasks.demand import Demand
from roost_platform.tasks.fleet import worker_leases
from roost_platform.tasks.output import Output
from roost_platform.tasks.reach import Reach
from roost_platform.workflows.presence import KEY_PURPOSE

C = TypeVar("C", bound=PostgresSettings)


@dataclass(frozen=True)
class Backend:
    bus: Bus
    tokens: Tokens
    rates: Rates
    reads: Reads
    tasks: Tasks
    task_lists: TaskLists
    logs: Logs
    sessions: Sessions
    workers: Workers
    pools: Pools
    overviews: Overviews
    changes: ChangeFeed
    usage: UsageDesk
    approvals: ApprovalDesk
    configs: Configs
    workflows: Workflows
    relay: Forwarder
    session_key: bytes = field(repr=False)
    session_tls: ssl.SSLContext | None = None

    @classmethod
    async def start(cls, service: Service[C], relay_node: str) -> Self:
        pool = await open_pool(service.settings)
        service.exits.callback(pool.terminate)
        reads = Reads(service.log, pool)
        reach = await Reach.start(service, "api")
        demand, calling = Demand(), tls.for_calling(service.settings)
        await demand.start(service.bus, service.exits)
        workers = Workers(service.bus, reach.fleet, await worker_leases(service.bus), demand, reach.tasks)
        return cls(
            bus=service.bus,
            tokens=Tokens(service.log, service.settings),
            rates=Rates(reach.ceilings),
            reads=reads,
            tasks=Tasks(reach.tasks, reach.census),
            task_lists=TaskLists(reads, reach.tasks),
            logs=Logs(await Output.open(service.bus), reach.tasks),
            sessions=Sessions(reach),
            workers=workers,
            pools=Pools(service.log, reads),
            overviews=Overviews(workers, demand, reads),
            changes=ChangeFeed(service.log, service.background),
            usage=UsageDesk(Accounts(service.log), reads),
            approvals=ApprovalDesk(service.log, reads),
            configs=await Configs.start(service, reads, reach),
            workflows=await Workflows.open(service, reads),
            relay=await service.exits.enter_async_context(forwarding_to(relay_node, calling)),
            session_key=service.settings.derive_key(KEY_PURPOSE),
            session_tls=calling,
        )


Call = calls.Call[Backend]
