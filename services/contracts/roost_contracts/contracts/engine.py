"""Runs the contracts whose home is this node.

A step takes one input, has the module judge it, and appends the signed record. After each step the engine looks at
what it owes the contract: a substitute, word of a changed party, a timer, a review's decision. All of that follows
from the stored state, so a restart picks up where things stood.
"""

import asyncio
import logging
import secrets
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from prometheus_client import Counter, Gauge

from roost_contracts.catalog.intents import Intents
from roost_contracts.catalog.modules import Modules
from roost_contracts.contracts.book import Book
from roost_contracts.contracts.breakers import Breakers
from roost_contracts.contracts.casting import Casting
from roost_contracts.contracts.live import Live
from roost_contracts.contracts.recorder import Recorder
from roost_contracts.contracts.reviews import Reviews
from roost_contracts.members.authority import Authority
from roost_contracts.storage import SERVICE, each_of, now_ms, uninterrupted
from roost_domain.errors import ConflictError, InvalidError, NotFoundError, UnavailableError
from roost_domain.relay.abi import ModuleError
from roost_domain.relay.contract import NEGOTIATING, Contract, Proposal, contract_id, home_of
from roost_domain.relay.envelope import Parsed
from roost_domain.relay.fallback import consult
from roost_domain.relay.identity import SessionKey
from roost_domain.relay.members import Member
from roost_domain.relay.resources import ContractRequest
from roost_domain.relay.values import Json
from roost_platform.background import persistently
from roost_platform.repository import Cause, Head, Origin

logger = logging.getLogger(__name__)
_OPEN = Gauge("roost_relay_open_contracts", "Contracts that have not ended.")
_ENDED = Counter("roost_relay_contracts_ended", "Contracts that have ended.", ["outcome"])
MAX_OPEN = 10_000
_OWED_AT_ONCE = 8
_RETRY_MS, _RECHECK_MS = 500, 30_000


def no_such_contract(id: str) -> NotFoundError:
    return NotFoundError(f"there is no contract {id}; `relay-cli contract list` lists them", code="no_such_contract")


@dataclass(eq=False)
class Engine:
    book: Book
    authority: Authority
    intents: Intents
    modules: Modules
    casting: Casting
    breakers: Breakers
    reviews: Reviews
    is_cut_off: Callable[[], bool]
    _by_approval: dict[str, Live] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.office, self.live = self.book.office, self.book.live
        self._recorder = Recorder(self.office.storage, self.authority, self.modules)
        self.log = self._recorder.log

    async def start(self) -> None:
        self.office.roster.on_change.append(self._member_changed)
        self.reviews.on_change.append(self._approval_changed)
        await each_of([self._restore(id) for id in await self._recorder.open_contracts()])
        _OPEN.set_function(lambda: len(self.live))

    async def _restore(self, id: str) -> None:
        async def load() -> Live:
            live = Live(self.office, *_latest(await self.log.load((id,))))
            await live.restore()
            return live

        live = await persistently(load)
        if self.live.setdefault(id, live) is live:
            self.book.show(live)
            self.tend_soon(live)

    async def load(self, id: str) -> Head[Contract]:
        if home_of(id) == self.authority.name and (head := await self.log.load((id,))).state:
            return head
        raise no_such_contract(id)

    async def propose(
        self, request: ContractRequest, headers: Mapping[str, str], by: str
    ) -> tuple[Head[Contract], bool]:
        """The contract, and whether this call made it."""
        return await uninterrupted(self._propose(request, headers, by))

    async def _propose(
        self, request: ContractRequest, headers: Mapping[str, str], by: str
    ) -> tuple[Head[Contract], bool]:
        id = contract_id(self.authority.name, request.atespace, request.request_id or secrets.token_hex(16))
        if request.request_id and (head := await self.log.load((id,))).state:
            return head, False
        if len(self.live) >= MAX_OPEN:
            raise ConflictError(f"{MAX_OPEN} contracts are open; cancel some", code="too_many_contracts")
        intent = self.intents.find(request.atespace, request.intent)
        intent.check_preconditions(headers)
        if (request.quorum or 0) > len(intent.roles):
            raise InvalidError(
                f"quorum is {request.quorum}, and intent {intent.name} has {len(intent.roles)} roles; lower it"
            )
        module = self.modules.find(request.atespace, request.module or intent.module)
        fallback = self.modules.find(request.atespace, request.fallback_strategy) if request.fallback_strategy else None
        intent, parties, pool = self.breakers.cast(self.casting, id, intent, request)
        proposal = Proposal(
            contract_id=id,
            session_id=request.session_id or uuid.uuid4().hex,
            atespace=request.atespace,
            by=by,
            intent=intent,
            module=module.hash,
            quorum=request.quorum or len(parties),
            timeout_ms=request.timeout_ms,
            fallback_strategy=request.fallback_strategy,
            fallback_module=fallback.hash if fallback else None,
            terms=request.terms,
            parties=parties,
            pool=pool,
        )
        await self.modules.compiled(module.hash)  # First, so that its time is not taken from the negotiation.
        given = proposal.model_dump(mode="json") | {"type": "propose", "now": now_ms()}
        if fallback:
            await self._try_fallback(fallback.hash, Contract.begun(given))
        cause = Cause(by, root=not request.causality_id, event=Origin(proposal.session_id, request.causality_id))
        try:
            head = await self._recorder.append(id, module.hash, None, given, cause)
        except UnavailableError:
            if request.request_id and (head := await self.log.load((id,))).state and id in self.live:
                return head, False  # The same request came twice at once.
            self.office.background.spawn(self._adopt(id))
            raise
        live = self.live.setdefault(id, Live(self.office, *_latest(head)))  # A repeat may have adopted it.
        async with live.lock:
            await self._tend(live)
        return head, True

    async def _try_fallback(self, hash: str, contract: Contract) -> None:
        """Better now than when it is needed."""
        try:
            await asyncio.to_thread(consult, await self.modules.compiled(hash), None, contract, [], now_ms())
        except ModuleError as error:
            message = f"module {contract.proposal.fallback_strategy} does not work as a fallback: {error}"
            raise InvalidError(message, code="bad_module") from None

    async def _adopt(self, id: str) -> None:
        """Its proposal may have been stored after all."""
        await asyncio.sleep(1)
        contract = (await persistently(lambda: self.log.load((id,)))).state
        if contract and contract.is_open and id not in self.live:
            await self._restore(id)

    async def step(
        self,
        id: str,
        make: Callable[[Contract, int], Json],
        cause: Cause,
        signed: tuple[Parsed, SessionKey] | None = None,
    ) -> None:
        """`make` gives the input, from the contract and the time, once it is this step's turn."""
        if (live := self.live.get(id)) is None or not live.is_home:
            contract = (await self.load(id)).state
            if contract and contract.is_open:
                raise UnavailableError(f"contract {id} is being loaded; try again shortly")
            raise ConflictError(f"contract {id} has ended", code="contract_ended")
        async with live.lock:
            try:
                await self._refresh(live)
                now = now_ms()
                await self._commit(live, make(live.contract, now) | {"now": now}, cause, signed)
            finally:
                await self._tend(live)

    async def cancel(self, id: str, reason: str, cause: Cause) -> None:
        """Cancelling one that has ended changes nothing."""
        given = {"type": "cancel", "by": cause.principal, "reason": reason or f"{cause.principal} cancelled it"}
        try:
            await uninterrupted(self.step(id, lambda *_: given, cause))
        except ConflictError as error:
            if error.code != "contract_ended":
                raise

    async def tend(self, live: Live) -> None:
        async with live.lock:
            await self._tend(live)

    def _approval_changed(self, id: str) -> None:
        if live := self._by_approval.get(id):
            self.tend_soon(live)

    def tend_all(self) -> None:
        for live in self.live.values():
            self.tend_soon(live)

    def _member_changed(self, member: Member) -> None:
        for live in self.book.of(member.id):
            self.tend_soon(live)

    def tend_soon(self, live: Live) -> None:
        if live.is_home:
            self.office.background.spawn(self.tend(live))

    async def _refresh(self, live: Live) -> None:
        if live.is_stale:
            live.move_to(*_latest(await self.log.load((live.contract.id,))))
            live.is_stale = False

    async def _tend(self, live: Live) -> None:
        if self.live.get(live.contract.id) is not live:
            return
        try:
            await self._refresh(live)
            for _ in range(_OWED_AT_ONCE):
                if not (live.contract.is_open and (owed := await self._owed(live))):
                    again = _next_look(live.contract)
                    break
                await self._commit(live, owed[0] | {"now": now_ms()}, owed[1])
            else:
                again = now_ms() + _RETRY_MS
        except Exception as error:
            is_brief = isinstance(error, UnavailableError)
            logger.warning("contract %s must wait: %s", live.contract.id, error, exc_info=not is_brief)
            again = now_ms() + (_RETRY_MS if is_brief else _RECHECK_MS)
        if live.alarm:
            live.alarm.cancel()
        self.book.show(live)
        if not live.contract.is_open:
            self._close(live)
            return
        if again is not None:
            live.alarm = asyncio.get_running_loop().call_later(max(again - now_ms(), 1) / 1000, self.tend_soon, live)

    async def _owed(self, live: Live) -> tuple[Json, Cause] | None:
        contract, now = live.contract, now_ms()
        if given := self.casting.drift(contract):
            return given, SERVICE
        if contract.phase in NEGOTIATING and now >= contract.negotiation_ttl:
            return {"type": "timeout"}, SERVICE
        if contract.vacancies:
            return self.casting.substitute(contract, contract.vacancies[0]), SERVICE
        for role in live.silent if contract.phase == "ESTABLISHED" and not self.is_cut_off() else ():
            if (given := self.casting.substitute(contract, role))["party"]:
                return given | {
                    "type": "party_changed",
                    "reason": f"{contract.parties[role].member} went silent",
                }, SERVICE
        if contract.timer is not None and now >= contract.timer:
            return {"type": "timer"}, SERVICE
        if review := contract.review:
            self._by_approval[review.approval_id] = live  # First, so that no decision slips by.
            if decided := await self.reviews.look(contract, review, _after(live)):
                del self._by_approval[review.approval_id]
                return decided
        return None

    def _close(self, live: Live) -> None:
        contract = live.contract
        _ENDED.labels(contract.standing.outcome).inc()
        if review := contract.review:
            self._by_approval.pop(review.approval_id, None)
            self.office.background.spawn(persistently(lambda: self.reviews.withdraw(contract, review, _after(live))))

    async def _commit(
        self, live: Live, given: Json, cause: Cause, signed: tuple[Parsed, SessionKey] | None = None
    ) -> None:
        contract = live.contract
        try:
            head = await self._recorder.append(contract.id, contract.proposal.module, contract, given, cause, signed)
            live.move_to(*_latest(head))
        except UnavailableError:
            live.is_stale = True
            raise
        self.breakers.observe(contract, live.contract, given["type"], _after(live))


def _latest(head: Head[Contract]) -> tuple[Contract, str]:
    assert head.state is not None
    return head.state, head.events[-1].span_id


def _after(live: Live) -> Cause:
    return SERVICE.after(live.origin)


def _next_look(contract: Contract) -> int | None:
    times = [contract.due_at]
    if contract.review:  # Word of its decision can go missing.
        times.append(max(min(contract.review.deadline, now_ms() + _RECHECK_MS), now_ms() + 50))
    return min((each for each in times if each is not None), default=None)
