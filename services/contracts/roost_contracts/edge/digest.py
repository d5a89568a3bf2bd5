"""An edge node's copy of the digest. It is stored, so the node can start from it while cut off."""

import asyncio
import json
import logging
import random
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from roost_contracts.catalog.intents import Intents
from roost_contracts.catalog.modules import Modules
from roost_contracts.hub.calls import Present, Sync, Synced
from roost_contracts.members.authority import Authority
from roost_contracts.members.presence import Presence, Whereabouts
from roost_contracts.members.roster import Roster
from roost_contracts.peers import Done, Peers
from roost_contracts.settings import EdgeSettings
from roost_contracts.storage import Storage, now_ms, uninterrupted
from roost_contracts.traffic.links import Links
from roost_domain.errors import UnauthenticatedError, UnavailableError
from roost_domain.relay import identity
from roost_domain.relay.identity import HUB, Signed, UntrustedError
from roost_domain.relay.intents import DefinedIntent
from roost_domain.relay.members import Member
from roost_domain.relay.modules import NamedModule
from roost_domain.relay.nodes import BUCKETS, DigestHead, EdgeNode, bucket_hash
from roost_domain.tokens import Grant, TokenState
from roost_platform.auth import token_hash
from roost_platform.background import Background, Nudge, persistently

logger = logging.getLogger(__name__)
_EMPTY = bucket_hash("{}")
_PRESENCE_SECONDS = 1
_LONGEST_PAUSE = 30


class Digest:
    def __init__(
        self,
        settings: EdgeSettings,
        storage: Storage,
        authority: Authority,
        peers: Peers,
        roster: Roster,
        presence: Presence,
        intents: Intents,
        modules: Modules,
    ) -> None:
        self._settings = settings
        self._kept = storage.kept
        self._root = authority.root
        self._peers = peers
        self._roster = roster
        self._presence = presence
        self._intents = intents
        self._modules = modules
        self._head: DigestHead | None = None
        self._hashes = [_EMPTY] * BUCKETS
        self._entries: list[dict[str, Any]] = [{} for _ in range(BUCKETS)]
        self._tokens: dict[str, TokenState] = {}
        """By hash."""
        self._reported: dict[str, Whereabouts] = {}
        self._syncing = asyncio.Lock()
        self._looking: asyncio.Task[None] | None = None
        self._is_due, self._has_moved = Nudge(), Nudge()

    async def start(self, links: Links, background: Background) -> None:
        """Waits for the bootstrap node only if it has never had a digest."""
        for stored in await persistently(lambda: self._kept.last_of_each(f"{self._kept.prefix}.digest.*")):
            if (name := stored.subject.rpartition(".")[2]) == "head":
                self._head = identity.opened(
                    Signed.model_validate_json(stored.data), self._root, "digest-head", DigestHead
                )
            else:
                self._apply(int(name), stored.data.decode())
        self._peers.answer("digest-changed", Done, self._changed)
        self._peers.on_change.append(self._peer_changed)
        links.on_change.append(lambda _: self._has_moved())
        if self._head is None:
            await persistently(self.sync)
        background.spawn(self._follow())
        background.every(0.05, self._report)

    @property
    def is_current(self) -> bool:
        return self._head is not None and now_ms() <= self._head.expires_at

    @property
    def is_cut_off(self) -> bool:
        return not (self._peers.is_reachable(HUB) and self.is_current)

    async def authenticate(self, token: str) -> Grant:
        if not (self.is_current or self._settings.enable_partition_tolerance):
            raise UnavailableError("this node's digest has run out, and the bootstrap node is out of reach")
        if token_hash(token) not in self._tokens and token.startswith("roost_"):  # It may have been made a moment ago.
            if self._looking is None or self._looking.done():  # Shared, so that bad tokens cannot queue up syncs.
                self._looking = asyncio.create_task(self._look_for_tokens())
            await asyncio.shield(self._looking)
        if (state := self._tokens.get(token_hash(token))) is None:
            raise UnauthenticatedError("the token is unknown to this node, or revoked; `roost token create` makes one")
        if state.grant.expires_at and state.grant.expires_at <= datetime.now(UTC):
            raise UnauthenticatedError(f"token {state.grant.name!r} has expired; `roost token create` makes a new one")
        return state.grant

    async def _look_for_tokens(self) -> None:
        with suppress(UnavailableError):
            await self.sync()

    async def sync(self) -> None:
        """Afterwards it shows all that the bootstrap node had acknowledged."""
        await uninterrupted(self._sync())

    async def _sync(self) -> None:
        async with self._syncing:
            while True:
                answer = await self._peers.call(HUB, "sync", Sync(have=self._hashes), Synced, timeout=30)
                head = identity.opened(answer.head, self._root, "digest-head", DigestHead)
                is_signed = all(bucket_hash(text) == head.buckets[index] for index, text in answer.buckets.items())
                if (
                    not is_signed
                    or head.node != self._peers.name
                    or (not answer.buckets and head.buckets != self._hashes)
                ):
                    raise UntrustedError("the digest's parts are not those that the root signed")
                for index, text in answer.buckets.items():
                    await self._kept.append(f"{self._kept.prefix}.digest.{index}", text.encode(), {})
                    self._apply(index, text)
                if head.buckets == self._hashes:
                    await self._kept.append(f"{self._kept.prefix}.digest.head", answer.head.as_bytes(), {})
                    self._head = head
                    return

    def _apply(self, index: int, text: str) -> None:
        before, after = self._entries[index], json.loads(text)
        self._entries[index], self._hashes[index] = after, bucket_hash(text)
        for key in before.keys() | after.keys():
            if (old := before.get(key)) != (new := after.get(key)):
                self._note(*key.split("/", 1), old=old, new=new)

    def _note(self, kind: str, name: str, *, old: Any, new: Any) -> None:
        """An entry goes when a token or an intent is deleted, or when this node no longer serves its atespace."""
        match kind:
            case "member":
                self._roster.note(Member.model_validate(new or old | {"status": "left", "capabilities": []}))
                self._has_moved()
            case "presence" if new:
                self._presence.elsewhere[name] = Whereabouts.model_validate(new)
            case "node" if new:
                node = EdgeNode.model_validate(new)
                self._peers.scopes.pop(name, None)
                self._peers.scopes |= {} if node.is_revoked else {name: node.atespaces}
            case "token":
                self._tokens.pop(old["sha256"] if old else "", None)
                self._tokens |= {new["sha256"]: TokenState.model_validate(new)} if new else {}
            case "intent":
                atespace, _, word = name.partition("/")
                self._intents.note((atespace, word), DefinedIntent.model_validate(new) if new else None)
            case "module" if new:
                self._modules.note(NamedModule.model_validate(new))

    async def _changed(self, node: str, _: Done) -> None:
        if node == HUB:
            self._is_due()

    def _peer_changed(self, node: str, is_reachable: bool) -> None:
        if node == HUB and is_reachable:
            self._reported = {}
            self._is_due()
            self._has_moved()

    async def _follow(self) -> None:
        pause = 0.0
        while True:
            try:
                await self.sync()
                assert self._head is not None
                life = (self._head.expires_at - self._head.issued_at) / 2000
                wait, pause = min(self._head.sync_interval_ms / 1000, self._settings.topology_sync_interval, life), 0
            except (UnavailableError, UntrustedError) as error:
                wait = pause = min(pause * 2 or 0.5, _LONGEST_PAUSE)
                logger.warning("the digest could not be refreshed: %s", error)
            await self._is_due.wait(wait * random.uniform(0.8, 1))

    async def _report(self) -> None:
        await self._has_moved.wait(_PRESENCE_SECONDS)
        own = (each for each in self._roster.members.values() if each.node == self._peers.name)
        reported = self._reported
        news = {each.id: now for each in own if (now := self._presence.of(each)) != reported.get(each.id)}
        if news and self._peers.is_reachable(HUB):
            await self._peers.call(HUB, "present", Present(members=news), Done)
            reported |= news
