"""Resource negotiation. Every node is both the arbiter of its own resources, and its agents' way to any arbiter."""

from roost_contracts.members.roster import Roster
from roost_contracts.peers import Peers
from roost_contracts.resources.arbiter import Arbiter
from roost_contracts.resources.front import Front
from roost_contracts.resources.listeners import Listeners
from roost_contracts.storage import Storage
from roost_contracts.traffic.links import Links
from roost_platform.background import Background


async def start(
    storage: Storage, roster: Roster, links: Links, peers: Peers, background: Background, timeout_ms: int
) -> Arbiter:
    arbiter = Arbiter(storage, peers, background, timeout_ms)
    await arbiter.start()
    Front(roster, links, peers, background, Listeners(links, peers, background))
    return arbiter
