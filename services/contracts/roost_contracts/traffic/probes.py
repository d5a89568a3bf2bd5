"""Latency probes. Each node times its own part and its call to the next, so no two clocks are compared."""

import asyncio
import itertools
import secrets
import time

from pydantic import Field, ValidationError

from roost_contracts.contracts.engine import Engine, no_such_contract
from roost_contracts.peers import Peers
from roost_contracts.traffic.links import Link
from roost_domain.errors import ConflictError, UnavailableError
from roost_domain.events import Record
from roost_domain.relay import latency
from roost_domain.relay.contract import Contract, home_of
from roost_domain.relay.envelope import MAX_PAYLOAD_BYTES, DropError
from roost_domain.relay.intents import MAX_ROLES
from roost_domain.relay.latency import Duration, Ping, Pong, ProbeRequest, Sample, Samples, Stage
from roost_domain.relay.link_pb2 import Packet
from roost_domain.tokens import ALL_ATESPACES

MAX_AT_ONCE = 64
_BATCH_SECONDS, _AGENT_SECONDS, _CALL_SECONDS = 2, 20, 30


class _Asked(Record):
    contract_id: str
    atespaces: list[str]
    """Those that the caller's token covers."""
    request: ProbeRequest


class _Path(Record):
    node: str
    """Of the first role."""
    roles: list[str]


class _Leg(Record):
    contract_id: str
    roles: list[str] = Field(min_length=1, max_length=MAX_ROLES)
    payload: str = Field(max_length=MAX_PAYLOAD_BYTES, pattern="^[0-9a-f]*$")


class _Passed(Sample):
    spent_ms: Duration


def start(engine: Engine, peers: Peers) -> None:
    prober = _Prober(engine, peers)
    peers.answer("probe-path", _Asked, prober.find_path)
    peers.answer("probe", _Leg, prober.carry)
    engine.book.links.on_packet["probe"] = prober.hear


async def take_samples(engine: Engine, peers: Peers, id: str, atespaces: list[str], request: ProbeRequest) -> Samples:
    """This node need not be on the path, or know the contract."""
    knower = peers.name if id in engine.live else home_of(id)
    if knower is None or knower not in (peers.name, *peers.scopes):
        raise no_such_contract(id)
    path = await peers.call(knower, "probe-path", _Asked(contract_id=id, atespaces=atespaces, request=request), _Path)
    leg = _Leg(contract_id=id, roles=path.roles, payload=secrets.token_hex(request.payload_size)[::2])
    samples, deadline = list[Sample](), time.monotonic() + _BATCH_SECONDS
    while not samples or (len(samples) < request.count and time.monotonic() < deadline):
        samples.append(Sample(stages=(await peers.call(path.node, "probe", leg, _Passed, _CALL_SECONDS)).stages))
    return Samples(items=samples)


def _since(began: float) -> float:
    return (time.perf_counter() - began) * 1000


def _unanswered(role: str, member: str, why: str) -> ConflictError:
    return ConflictError(f"the {role} ({member}) {why}", code="party_unreachable")


class _Prober:
    def __init__(self, engine: Engine, peers: Peers) -> None:
        self._engine = engine
        self._peers = peers
        self._ids = itertools.count()
        self._under_way = 0
        self._waiting: dict[tuple[Link, int], asyncio.Future[Pong]] = {}

    async def _contract(self, caller: str, id: str, atespaces: list[str]) -> Contract:
        live = self._engine.live.get(id)
        contract = live.contract if live else (await self._engine.load(id)).state
        if contract is None or not {ALL_ATESPACES, contract.proposal.atespace} & set(atespaces):
            raise no_such_contract(id)
        if caller != self._peers.name:
            self._peers.require(caller, contract.proposal.atespace)
        if not contract.is_open:
            raise ConflictError(f"contract {id} has ended; probe an open one", code="contract_ended")
        return contract

    async def find_path(self, caller: str, asked: _Asked) -> _Path:
        contract, request = await self._contract(caller, asked.contract_id, asked.atespaces), asked.request
        nodes = {role: party.node for role, party in contract.parties.items()}
        roles = latency.path_of(contract.proposal.intent, nodes, request.source_node, request.target_node)
        return _Path(node=nodes[roles[0]], roles=roles)

    async def carry(self, caller: str, leg: _Leg) -> _Passed:
        began = time.perf_counter()
        contract = await self._contract(caller, leg.contract_id, [ALL_ATESPACES])
        role, *rest = leg.roles
        if not contract.parties.keys() >= set(leg.roles) or contract.parties[role].node != self._peers.name:
            raise UnavailableError(f"the parties of contract {contract.id} have changed; try again")
        if self._under_way >= MAX_AT_ONCE:
            raise UnavailableError(f"node {self._peers.name} is carrying {MAX_AT_ONCE} probes; try again shortly")
        self._under_way += 1
        try:
            stages = [await self._visit(contract, role, leg.payload)]
        finally:
            self._under_way -= 1
        if rest:
            onward, called = leg.model_copy(update={"roles": rest}), time.perf_counter()
            passed = await self._peers.call(contract.parties[rest[0]].node, "probe", onward, _Passed, _CALL_SECONDS)
            stages += latency.reached(passed.stages, _since(called), passed.spent_ms)
        return _Passed(stages=stages, spent_ms=_since(began))

    async def _visit(self, contract: Contract, role: str, payload: str) -> Stage:
        kept, party = self._engine.office.storage.kept, contract.parties[role]
        link = self._engine.book.links.of(party.member)
        if link is None or link.fingerprint != party.fingerprint:
            raise _unanswered(role, party.member, "has no link; start or wake it, and probe again")
        began = time.perf_counter()
        await kept.append(f"{kept.prefix}.probe", payload.encode(), {})
        storage_ms, ping = _since(began), Ping(id=next(self._ids), contract_id=contract.id, payload=payload)
        answer = self._waiting[link, ping.id] = asyncio.Future()
        try:
            began = time.perf_counter()
            link.send(Packet(probe=ping.as_bytes()))
            async with asyncio.timeout(_AGENT_SECONDS):
                pong = await answer
        except TimeoutError:
            why = f"did not answer in {_AGENT_SECONDS} s; check that it runs, with an SDK that knows probes"
            raise _unanswered(role, party.member, why) from None
        finally:
            del self._waiting[link, ping.id]
        return Stage(
            role=role,
            node=party.node,
            storage_ms=storage_ms,
            link_ms=latency.in_transit(_since(began), pong.spent_ms),
            serialization_ms=pong.serialization_ms,
            handler_ms=pong.handler_ms,
        )

    def hear(self, link: Link, data: bytes) -> None:
        try:
            pong = Pong.model_validate_json(data)
        except ValidationError:
            raise DropError("malformed", "it is not an answer to a probe") from None
        if (answer := self._waiting.get((link, pong.id))) and not answer.done():
            answer.set_result(pong)
