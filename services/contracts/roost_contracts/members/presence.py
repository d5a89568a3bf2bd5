"""Whether a member can be asked just now. Each node knows that of its own members, and the digest carries the rest."""

from roost_contracts.members.sleepers import Sleepers
from roost_contracts.peers import Peers
from roost_contracts.traffic.links import Links
from roost_domain.events import Record
from roost_domain.relay.identity import HUB
from roost_domain.relay.members import Member


class Whereabouts(Record):
    is_linked: bool = False
    """Or it is a Task that can be woken."""
    absence: str | None = None


LINKED, RETURNING, OFFLINE = Whereabouts(is_linked=True), Whereabouts(), Whereabouts(absence="is offline")


class Presence:
    def __init__(self, links: Links, sleepers: Sleepers | None, peers: Peers) -> None:
        self.elsewhere: dict[str, Whereabouts] = {}
        self._links = links
        self._sleepers = sleepers
        self._peers = peers

    def of(self, member: Member) -> Whereabouts:
        if member.node != self._peers.name:
            if self._peers.name == HUB and not self._peers.is_reachable(member.node):
                return Whereabouts(absence=f"is on node {member.node}, which is out of reach")
            return self.elsewhere.get(member.id, RETURNING)
        if self._links.of(member.id):
            return LINKED
        if member.task and self._sleepers:  # Sleep does not count against it.
            absence = self._sleepers.absence(member.id)
            return Whereabouts(absence=absence) if absence else LINKED
        return RETURNING if self._links.may_return(member.id) else OFFLINE
