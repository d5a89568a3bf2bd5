"""A node's parts. `hub/opening.py` and `edge/opening.py` each put them together."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from roost_contracts import resources
from roost_contracts.catalog.intents import Intents
from roost_contracts.catalog.modules import Modules
from roost_contracts.contracts.book import Book
from roost_contracts.contracts.breakers import Breakers
from roost_contracts.contracts.casting import Casting
from roost_contracts.contracts.engine import Engine
from roost_contracts.contracts.fallbacks import Fallbacks
from roost_contracts.contracts.homes import Homes
from roost_contracts.contracts.replicas import Replicas
from roost_contracts.contracts.reviews import Reviews
from roost_contracts.edge.uplink import Uplink
from roost_contracts.hub.edges import Edges
from roost_contracts.hub.signed_members import SignedMembers
from roost_contracts.members.authority import Authority
from roost_contracts.members.presence import Presence
from roost_contracts.members.roster import Roster
from roost_contracts.members.sleepers import Sleepers
from roost_contracts.peers import Peers
from roost_contracts.settings import NodeSettings
from roost_contracts.storage import Storage
from roost_contracts.traffic import probes
from roost_contracts.traffic.drops import Drops
from roost_contracts.traffic.inbox import Office
from roost_contracts.traffic.intake import Intake
from roost_contracts.traffic.janitor import make_room
from roost_contracts.traffic.links import Links
from roost_domain.errors import UnavailableError
from roost_domain.relay.identity import HUB, fingerprint
from roost_domain.relay.intents import STANDARD
from roost_domain.relay.nodes import Membership
from roost_domain.resources import DEFAULT_ATESPACE
from roost_platform.background import Background, persistently
from roost_platform.shell import Service

logger = logging.getLogger(__name__)
_JANITOR_SECONDS = 2


@dataclass(frozen=True)
class Base:
    """What any node has before it runs contracts."""

    settings: NodeSettings
    background: Background
    storage: Storage
    authority: Authority
    roster: Roster
    links: Links
    peers: Peers
    intents: Intents
    modules: Modules


@dataclass(frozen=True)
class Node(Base):
    presence: Presence
    drops: Drops
    book: Book
    engine: Engine
    intake: Intake
    homes: Homes
    edges: Edges | None = None
    signed_members: SignedMembers | None = None
    """These two are the bootstrap node's."""
    uplink: Uplink | None = None
    """An edge node's."""

    async def close(self) -> None:
        with suppress(UnavailableError):
            await self.book.save_all()


async def open_base(service: Service[NodeSettings], joined: Membership | None = None) -> Base:
    """An edge node has `joined`."""
    settings, name = service.settings, joined.ticket.name if joined else HUB
    storage = await Storage.open(service.log, name, settings.frames_bytes)
    authority = await persistently(lambda: Authority.open(name, storage.kept, settings, joined))
    roster, links = await Roster.open(storage, authority), Links()
    roster.on_change.append(links.member_changed)
    peers = Peers(service.bus, name, settings.silence_seconds, service.background)
    intents, modules = await Intents.open(storage), await persistently(lambda: Modules.open(storage, peers))
    return Base(settings, service.background, storage, authority, roster, links, peers, intents, modules)


async def run_contracts(
    base: Base,
    presence: Presence,
    reviews: Reviews,
    *,
    sleepers: Sleepers | None = None,
    is_cut_off: Callable[[], bool] = lambda: False,
) -> Node:
    settings, background, storage, peers = base.settings, base.background, base.storage, base.peers
    is_stopped = (lambda: False) if settings.enable_partition_tolerance else is_cut_off
    office = Office(storage, base.roster, Drops(), background, peers.name, is_stopped)
    book = Book(office, base.authority, base.links, sleepers)
    arbiter = await resources.start(storage, base.roster, base.links, peers, background, settings.rnp_timeout_ms)
    casting = Casting(base.roster, presence, arbiter.weight_of)
    breakers = await Breakers.open(storage, peers.name, settings, background)
    engine = Engine(book, base.authority, base.intents, base.modules, casting, breakers, reviews, is_cut_off)
    fallbacks = Fallbacks(engine, peers, presence, settings.silence_seconds)
    replicas = Replicas(book, peers, base.modules)
    probes.start(engine, peers)
    await engine.start()
    await replicas.start()
    fallbacks.start()
    background.spawn(base.modules.compiled(base.modules.find(DEFAULT_ATESPACE, STANDARD).hash))
    background.every(_JANITOR_SECONDS, lambda: make_room(engine, settings.frames_bytes))
    logger.info("node %s is open, under the root key %s", peers.name, fingerprint(base.authority.root))
    intake, homes = Intake(engine, peers), Homes(engine, peers)
    return Node(
        **vars(base), presence=presence, drops=office.drops, book=book, engine=engine, intake=intake, homes=homes
    )
