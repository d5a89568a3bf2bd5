"""The digest that edge nodes follow. Each gets the entries of the atespaces that it serves."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack

from prometheus_client import Counter
from pydantic import BaseModel

from roost_contracts.hub.calls import Present, Sync, Synced
from roost_contracts.hub.edges import Edges
from roost_contracts.members.presence import Presence, Whereabouts
from roost_contracts.node import Base
from roost_contracts.peers import Done
from roost_contracts.storage import now_ms
from roost_domain.relay import identity
from roost_domain.relay.identity import HUB
from roost_domain.relay.intents import DefinedIntent
from roost_domain.relay.members import Member
from roost_domain.relay.modules import NamedModule
from roost_domain.relay.nodes import BUCKETS, DigestHead, EdgeNode, bucket_hash, bucket_of
from roost_domain.tokens import ALL_ATESPACES, OPERATOR, TOKEN, Grant, TokenState
from roost_platform.auth import token_hash
from roost_platform.background import Nudge
from roost_platform.feed import scan
from roost_platform.repository import Repository
from roost_platform.streams import announced

_BYTES = Counter("roost_relay_digest_bytes", "Bytes of digests that edge nodes asked for and were sent.")
ANSWER_BYTES = 2 * 2**20
_GATHER_SECONDS = 0.05
_PRESENCE_SECONDS = 1
_TOKENS_SECONDS = 60
EVERYWHERE = (ALL_ATESPACES,)


class Directory:
    def __init__(self, base: Base, edges: Edges, presence: Presence) -> None:
        self._base = base
        self._peers = base.peers
        self._roster = base.roster
        self._edges = edges
        self._presence = presence
        self._entries: list[dict[str, tuple[Sequence[str], str]]] = [{} for _ in range(BUCKETS)]
        self._texts: list[dict[tuple[str, ...], tuple[str, str]]] = [{} for _ in range(BUCKETS)]
        """Each bucket's text and hash, for each set of atespaces that a node serves."""
        self._whereabouts: dict[str, Whereabouts] = {}
        self._tokens: set[str] = set()
        self._changed, self._look_around, self._token_changed = Nudge(), Nudge(), Nudge()

    async def start(self, exits: AsyncExitStack) -> None:
        log, background = self._base.storage.shared, self._base.background
        self._follow_the_node()
        self._base.links.on_change.append(lambda _: self._look_around())
        self._peers.on_change.append(lambda *_: self._look_around())
        if token := self._base.settings.operator_token:
            operator = TokenState(
                grant=Grant(name=OPERATOR, roles=["admin"]), sha256=token_hash(token.get_secret_value())
            )
            self._put(f"token/{OPERATOR}", EVERYWHERE, operator)
        tokens = Repository(log, TOKEN)
        await exits.enter_async_context(
            log.bus.listening(announced(f"{log.prefix}.token.>"), lambda _: self._token_changed())
        )
        await self._read_tokens(tokens)

        async def follow_tokens() -> None:
            await self._token_changed.wait(_TOKENS_SECONDS)
            await self._read_tokens(tokens)

        background.every(0, follow_tokens)
        background.every(_GATHER_SECONDS, self._announce)
        background.every(_GATHER_SECONDS, self._follow_presence)
        self._peers.answer("sync", Sync, self._sync)
        self._peers.answer("present", Present, self._present)

    def _follow_the_node(self) -> None:
        put, intents, modules = self._put, self._base.intents, self._base.modules

        def member(each: Member) -> None:
            put(f"member/{each.id}", [each.atespace], each)

        def node(each: EdgeNode) -> None:
            put(f"node/{each.name}", EVERYWHERE, each)

        def intent(key: tuple[str, str], each: DefinedIntent | None) -> None:
            put(f"intent/{'/'.join(key)}", key[:1], each)

        def module(each: NamedModule) -> None:
            put(f"module/{each.atespace}/{each.name}", [each.atespace], each)

        self._roster.on_change.append(member)
        self._edges.on_change.append(node)
        intents.on_change.append(intent)
        modules.on_change.append(module)
        for each in self._roster.members.values():
            member(each)
        for edge in self._edges.nodes.values():
            node(edge)
        for key, defined in intents.defined.items():
            intent(key, DefinedIntent(atespace=key[0], intent=defined))
        for named in modules.named.values():
            module(named)

    def _put(self, key: str, atespaces: Sequence[str], value: BaseModel | None) -> None:
        bucket, entry = bucket_of(key), value and (tuple(atespaces), value.model_dump_json())
        if self._entries[bucket].get(key) != entry:
            self._entries[bucket].pop(key, None)
            self._entries[bucket] |= {key: entry} if entry else {}
            self._texts[bucket].clear()
            self._changed()

    def _bucket(self, index: int, scope: tuple[str, ...]) -> tuple[str, str]:
        if scope not in self._texts[index]:
            entries = sorted(self._entries[index].items())
            seen = (
                f'"{key}":{text}'
                for key, (where, text) in entries
                if ALL_ATESPACES in (*scope, *where) or set(scope) & set(where)
            )
            text = f"{{{','.join(seen)}}}"
            self._texts[index][scope] = text, bucket_hash(text)
        return self._texts[index][scope]

    async def _sync(self, node: str, asked: Sync) -> Synced:
        scope, now, settings = tuple(self._peers.scopes.get(node, ())), now_ms(), self._base.settings
        buckets = [self._bucket(index, scope) for index in range(BUCKETS)]
        head = DigestHead(
            node=node,
            issued_at=now,
            expires_at=now + int(settings.bootstrap_seed_ttl * 1000),
            sync_interval_ms=int(settings.topology_sync_interval * 1000),
            buckets=[hash for _, hash in buckets],
        )
        sent, size = {}, 0
        for index, (text, hash) in enumerate(buckets):
            if hash != asked.have[index] and size < ANSWER_BYTES:
                sent[index], size = text, size + len(text)
        answer = Synced(head=identity.sign(self._base.authority.key, "digest-head", head), buckets=sent)
        _BYTES.inc(len(asked.model_dump_json()) + len(answer.model_dump_json()))
        return answer

    async def _present(self, node: str, report: Present) -> None:
        members = self._roster.members
        self._presence.elsewhere |= {
            id: each for id, each in report.members.items() if id in members and members[id].node == node
        }
        self._look_around()

    async def _announce(self) -> None:
        await self._changed.wait(None)
        await asyncio.sleep(_GATHER_SECONDS)
        for node in self._peers.scopes.keys() - {HUB}:
            await self._peers.tell(node, "digest-changed", Done())

    async def _follow_presence(self) -> None:
        await self._look_around.wait(_PRESENCE_SECONDS)
        for member in self._roster.members.values() if len(self._peers.scopes) > 1 else ():
            if member.status == "admitted" and (now := self._presence.of(member)) != self._whereabouts.get(member.id):
                self._whereabouts[member.id] = now
                self._put(f"presence/{member.id}", [member.atespace], now)

    async def _read_tokens(self, tokens: Repository[TokenState]) -> None:
        names = set(self._tokens)
        await scan(
            tokens.log, f"{tokens.log.prefix}.{TOKEN.kind}.>", lambda subject, *_: names.add(subject.split(".")[3])
        )
        for name in names:
            state = (await tokens.load((name,))).state
            (self._tokens.add if state else self._tokens.discard)(name)
            self._put(f"token/{name}", state.grant.atespaces if state else (), state)
