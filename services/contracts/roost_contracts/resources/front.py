"""Takes what this node's agents say about resources to each arbiter, and brings back how their requests stand."""

from collections import Counter

from pydantic import TypeAdapter, ValidationError

from roost_contracts.members.roster import Roster
from roost_contracts.peers import Peers
from roost_contracts.resources.calls import Act, Update, atespace_of
from roost_contracts.resources.listeners import Listeners, packet
from roost_contracts.traffic.links import Link, Links
from roost_domain.errors import ForbiddenError, NotFoundError, RoostError
from roost_domain.relay.envelope import DropError
from roost_domain.relay.fragments import MTU
from roost_domain.relay.rnp_messages import Answer, Claim, FromAgent, Listen, Release, Status, refusing, split
from roost_platform.background import Background

MAX_CALLS_A_MEMBER = 256


def require_arbiter(peers: Peers, arbiter: str, atespace: str) -> None:
    if arbiter not in peers.scopes:
        raise NotFoundError(f"there is no node {arbiter}; check the name after the @", code="no_such_node")
    peers.require(arbiter, atespace)


class Front:
    def __init__(
        self, roster: Roster, links: Links, peers: Peers, background: Background, listeners: Listeners
    ) -> None:
        self._roster = roster
        self._links = links
        self._peers = peers
        self._background = background
        self._listeners = listeners
        self._calls = Counter[str]()
        self._reader: TypeAdapter[Listen | Claim | Release | Answer] = TypeAdapter(FromAgent)
        links.on_packet["resource"] = self._hear
        peers.answer("rnp_update", Update, self._update)

    def _hear(self, link: Link, data: bytes) -> None:
        if len(data) > MTU:
            raise DropError("too_large", "a message about a resource is over the MTU")
        try:
            message = self._reader.validate_json(data)
        except ValidationError:
            raise DropError("malformed", "it is not a message about a resource") from None
        member = link.member
        if self._links.of(member) is not link:
            return
        if isinstance(message, Answer):
            self._listeners.answer(member, message)
            return
        try:
            if self._roster.members[member].task:
                raise ForbiddenError("a Task cannot negotiate resources, since it may sleep; use an agent outside")
            if isinstance(message, Listen):
                self._listeners.add(member, message.resource)
            elif self._calls[member] < MAX_CALLS_A_MEMBER:  # Otherwise it will be repeated.
                self._calls[member] += 1
                self._background.spawn(self._pass_on(link, message))
        except RoostError as error:
            link.send(packet(refusing(message.resource, getattr(message, "request_id", ""), error)))

    async def _pass_on(self, link: Link, message: Claim | Release) -> None:
        member, arbiter = link.member, split(message.resource)[1]
        try:
            require_arbiter(self._peers, arbiter, atespace_of(member))
            status = await self._peers.call(arbiter, "rnp_act", Act(member=member, message=message), Status)
        except RoostError as error:
            status = refusing(message.resource, message.request_id, error)
        finally:
            self._calls[member] -= 1
            if not self._calls[member]:
                del self._calls[member]
        if status.state != "pending":
            link.send(packet(status))

    async def _update(self, arbiter: str, update: Update) -> None:
        self._peers.require(arbiter, atespace_of(update.member))
        if split(update.status.resource)[1] == arbiter and (link := self._links.of(update.member)):
            link.send(packet(update.status))
