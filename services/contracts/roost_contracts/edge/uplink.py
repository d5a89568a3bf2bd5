"""What an edge node asks of the bootstrap node: admissions, reviews, and leave to forget what that one has copied."""

from collections.abc import Callable
from contextlib import suppress

from roost_contracts.contracts.book import Book
from roost_contracts.contracts.engine import Engine
from roost_contracts.edge.digest import Digest
from roost_contracts.hub.calls import AdmitCall, Held, ReviewCall, Verdict
from roost_contracts.members.callers import is_admin
from roost_contracts.members.roster import Roster
from roost_contracts.peers import Done, Peers
from roost_contracts.storage import SERVICE
from roost_domain.errors import ConflictError, UnavailableError
from roost_domain.relay import identity
from roost_domain.relay.contract import Contract, Review
from roost_domain.relay.identity import HUB
from roost_domain.relay.members import Member, admitted, check_owner
from roost_domain.relay.resources import Admission
from roost_domain.relay.values import Json
from roost_domain.tokens import Grant
from roost_platform.commits import Commit
from roost_platform.feed import scan
from roost_platform.repository import Cause, Origin

_PURGE_SECONDS = 10
LOCKED = "ERR_CONTRACT_LOCKED"


class Uplink:
    def __init__(self, peers: Peers, roster: Roster, digest: Digest) -> None:
        self.digest = digest
        self.on_change: list[Callable[[str], object]] = []
        """None is called: the bootstrap node tells of a decision by an order to look."""
        self._peers = peers
        self._roster = roster

    def start(self, engine: Engine, max_bytes: int) -> None:
        was_cut_off = self.digest.is_cut_off

        async def notice_change() -> None:
            nonlocal was_cut_off
            if was_cut_off != (was_cut_off := self.digest.is_cut_off):
                for live in engine.live.values():
                    engine.book.publish(live)

        self._peers.on_change.append(lambda node, is_back: engine.tend_all() if node == HUB and is_back else None)
        engine.office.background.every(0.1, notice_change)
        engine.office.background.every(_PURGE_SECONDS, lambda: self._purge(engine.book, max_bytes))

    async def admit(self, key: tuple[str, str], admission: Admission, grant: Grant, token: str) -> Member:
        """A member that comes back as it was needs nobody else, so it can while the node is cut off."""
        id, fingerprint = "/".join(key), identity.fingerprint(identity.read_public_key(admission.public_key.encode()))
        known = self._roster.members.get(id)
        is_same = (
            known is not None
            and (known.status, known.node, known.fingerprint) == ("admitted", self._peers.name, fingerprint)
            and known.metadata == admission.metadata
            and admission.capabilities in (None, known.capabilities)
        )
        if not is_same:
            await self._peers.call(HUB, "admit", AdmitCall(token=token, key=key, admission=admission), Done)
            await self.digest.sync()
        member = admitted(self._roster.members.get(id), id)
        check_owner(member, grant.name, is_admin(grant))
        if admission.session:
            await self._roster.keys.register(await self._roster.keys.checked(member.certificate, admission.session))
        return member

    async def unlock(self) -> None:
        """A new contract needs the latest digest."""
        with suppress(UnavailableError):
            await self.digest.sync()
            return
        raise ConflictError(
            f"node {self._peers.name} is cut off from the bootstrap node; propose it once that is back", code=LOCKED
        )

    async def look(self, contract: Contract, review: Review, cause: Cause) -> tuple[Json, Cause] | None:
        if not self._peers.is_reachable(HUB):  # It is looked at again when the hub is back.
            return None
        verdict = await self._peers.call(HUB, "review", _call(contract, review, cause), Verdict)
        return (verdict.input, SERVICE.after(verdict.origin)) if verdict.input else None

    async def withdraw(self, contract: Contract, review: Review, cause: Cause) -> None:
        await self._peers.call(
            HUB, "review", _call(contract, review, cause).model_copy(update={"withdraw": True}), Verdict
        )

    async def _purge(self, book: Book, max_bytes: int) -> None:
        """Past the bound, forget what has ended, and others' old commits. Only what the bootstrap node holds goes."""
        own = book.office.storage.own
        if not self._peers.is_reachable(HUB) or await own.size() <= max_bytes:
            return
        held, last = (await self._peers.call(HUB, "held", Done(), Held)).sequence, dict[str, int]()
        await scan(own, f"{own.prefix}.>", lambda subject, sequence, _: last.__setitem__(subject, sequence))
        for subject, sequence in last.items():
            _, _, kind, *key = subject.split(".")
            if kind in ("contract", "fallback"):
                if sequence <= held and key[kind == "fallback"] not in book.live:
                    await own.purge(subject, before=sequence + 1)
            elif message := await own.last(subject):
                await own.purge(
                    subject, before=min(Commit.model_validate_json(message.data).base or message.sequence, held + 1)
                )


def _call(contract: Contract, review: Review, cause: Cause) -> ReviewCall:
    span = cause.event.span_id if cause.event else ""
    return ReviewCall(contract=contract, review=review, origin=Origin(contract.proposal.session_id, span))
