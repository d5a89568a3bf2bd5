"""What all walls of one worker share."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, Self

from roost_platform.catalog import Catalog
from roost_platform.leases import Lease
from roost_platform.secrets.reading import Secrets
from roost_platform.settings import read_settings
from roost_platform.shell import Service
from roost_platform.tasks.listeners import Listeners
from roost_platform.tasks.reach import Reach
from roost_worker.egress.lookups import lookup_threads
from roost_worker.egress.peers import Peers
from roost_worker.egress.settings import EgressSettings
from roost_worker.egress.trust import Trust


@dataclass(frozen=True)
class Egress:
    settings: EgressSettings
    lookup_threads: Executor
    peers: Peers
    trust: Trust
    secrets: Secrets
    lease: Lease

    @classmethod
    def open(cls, service: Service[Any], secrets: Secrets, reach: Reach, lease: Lease) -> Self:
        settings, threads = read_settings(EgressSettings, "gateway"), lookup_threads()
        service.exits.callback(threads.shutdown, wait=False, cancel_futures=True)
        peers = Peers(reach, Listeners(reach.tasks, Catalog(service.log)), service.background)
        return cls(settings, threads, peers, Trust(settings), secrets, lease)
