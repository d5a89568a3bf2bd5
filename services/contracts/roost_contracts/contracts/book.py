"""The open contracts that this node deals with: those whose home it is, and those in which it has a party."""

from collections.abc import Callable

from roost_contracts.contracts.live import Live
from roost_contracts.members.authority import Authority
from roost_contracts.members.sleepers import Sleepers
from roost_contracts.storage import each_of
from roost_contracts.traffic.inbox import Office
from roost_contracts.traffic.links import Link, Links
from roost_platform.background import persistently


class Book:
    def __init__(self, office: Office, authority: Authority, links: Links, sleepers: Sleepers | None) -> None:
        self.office = office
        self.live: dict[str, Live] = {}
        self.on_show: list[Callable[[Live], object]] = []
        """Each hears of a contract after every change, the last one too."""
        self._authority = authority
        self.links = links
        self._sleepers = sleepers
        self._by_member: dict[str, set[str]] = {}
        links.on_change.append(self._link_changed)

    def of(self, member: str) -> list[Live]:
        return [self.live[id] for id in self._by_member.get(member, ()) if id in self.live]

    def show(self, live: Live) -> None:
        """Act on how the contract stands now. One that no longer concerns this node is let go."""
        contract = live.contract
        is_kept = contract.is_open and (live.is_home or self.office.node in contract.nodes)
        for party in (party for former in contract.former.values() for party in former):
            self._by_member.get(party.member, set()).discard(contract.id)
        for party in contract.parties.values():
            ids = self._by_member.setdefault(party.member, set())
            (ids.add if is_kept else ids.discard)(contract.id)
        if not is_kept and contract.id in self.live:
            del self.live[contract.id]
            self.office.background.spawn(persistently(live.forget))
        self.publish(live)
        for hear in self.on_show:
            hear(live)
        for party in contract.parties.values():
            self.wake(party.member)

    def publish(self, live: Live) -> None:
        live.publish(self.links, self._authority)

    def handled(self, link: Link, id: str, position: int) -> None:
        if (live := self.live.get(id)) and (role := live.contract.role_of(link.member)) in live.contract.consenting:
            live.inboxes[role].acknowledge(position)
            live.save_soon()

    def wake(self, member: str) -> None:
        if self._sleepers:
            self._sleepers.wake(
                member, lambda: next((live.origin for live in self.of(member) if live.wants(member)), None)
            )

    async def save_all(self) -> None:
        await each_of([live.save() for live in self.live.values() if live.contract.established_at])

    def _link_changed(self, member: str) -> None:
        for live in self.of(member):
            self.publish(live)
        self.wake(member)
