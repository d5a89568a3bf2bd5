"""The members. All are in memory, and every change is stored first."""

import asyncio
from collections.abc import Callable
from typing import Self

from roost_contracts.members.authority import Authority
from roost_contracts.members.callers import TaskGrant, is_admin
from roost_contracts.members.session_keys import SessionKeys
from roost_contracts.storage import Storage, uninterrupted
from roost_domain.errors import ConflictError, ForbiddenError, UnavailableError
from roost_domain.events import Command
from roost_domain.relay import identity, members
from roost_domain.relay.envelope import DropError
from roost_domain.relay.identity import SessionKey
from roost_domain.relay.members import MAX_MEMBERS, MEMBER, CapabilitiesDeclared, Member
from roost_domain.relay.resources import Admission, CapabilitiesVersion
from roost_domain.tasks.facts import TaskRef
from roost_domain.tokens import Grant
from roost_platform.commits import Commit
from roost_platform.repository import Cause, Key, Repository


class Roster:
    def __init__(self, authority: Authority, keys: SessionKeys, log: Repository[Member], known: list[Member]) -> None:
        self.keys = keys
        self.members: dict[str, Member] = {}
        self.on_change: list[Callable[[Member], object]] = []
        self._authority = authority
        self._log = log
        self._revoked: set[str] = set()
        self._holders: dict[str, str] = {}
        """The member that has each key, by fingerprint."""
        self._admitting = asyncio.Lock()
        for member in known:
            self.note(member)

    @classmethod
    async def open(cls, storage: Storage, authority: Authority) -> Self:
        return cls(authority, SessionKeys(storage.kept, authority.root), *await storage.load_all(MEMBER))

    async def admit(self, key: Key, admission: Admission, grant: Grant, node: str) -> Member:
        """Only the bootstrap node can. A session key is registered at the member's own node."""
        id, public = "/".join(key), identity.read_public_key(admission.public_key.encode())
        fingerprint, certificate = identity.fingerprint(public), self._authority.certify(id, public)
        session = await self.keys.checked(certificate, admission.session) if admission.session else None
        task = TaskRef(name=grant.task.name, id=grant.task.id) if isinstance(grant, TaskGrant) else None
        fact = members.MemberAdmitted(
            atespace=key[0],
            name=key[1],
            node=node,
            owner=grant.name,
            fingerprint=fingerprint,
            certificate=certificate,
            task=task,
            metadata=admission.metadata,
        )
        async with self._admitting:
            if fingerprint in self._revoked:
                raise ForbiddenError(f"the key {fingerprint} is revoked; an admin can admit a new one", code="revoked")
            if self._holders.get(fingerprint, id) != id:
                raise ConflictError(
                    "another member has this key; `relay-cli keygen` makes a new one", code="key_in_use"
                )
            if id not in self.members and len(self.members) >= MAX_MEMBERS:
                raise ConflictError(
                    f"the node knows {MAX_MEMBERS} names; use one of those again", code="too_many_members"
                )
            member = await self.change(
                key, members.Admit(fact, admission.capabilities, is_admin(grant)), Cause.user(grant.name)
            )
        if session and node == self._authority.name:
            await self.keys.register(session)
        return member

    async def change(self, key: Key, command: Command[Member], cause: Cause) -> Member:
        async def store() -> Member:
            try:
                head = (await self._log.execute(key, command, cause)).head
            except UnavailableError:
                head = await self._log.load(key)  # It may have been stored.
                if head.state:
                    self.note(head.state)
                raise
            member = (self._log.cached(key) or head).state
            assert member is not None
            self.note(member)
            return member

        return await uninterrupted(store())

    def note(self, member: Member) -> None:
        before = self.members.get(member.id)
        if before == member:
            return
        if before and self._holders.get(before.fingerprint) == member.id:  # Once it had left, another may have the key.
            del self._holders[before.fingerprint]
        if member.status == "admitted":
            self._holders[member.fingerprint] = member.id
        self.members[member.id] = member
        self._revoked.update(member.revoked_keys)
        for hear in self.on_change:
            hear(member)

    def is_revoked(self, fingerprint: str) -> bool:
        return fingerprint in self._revoked

    def holder_of(self, key: SessionKey) -> Member:
        if self._holders.get(key.fingerprint) != key.member or self.is_revoked(key.fingerprint):
            raise DropError("revoked", "its long-term key has been revoked, replaced or given up")
        return self.members[key.member]

    async def versions(self, key: Key) -> list[CapabilitiesVersion]:
        """The last 1,000 sets of capabilities that a member has declared, oldest first."""
        head, after, found = await self._log.load(key), 0, []
        while after < head.sequence and (messages := await self._log.log.read(head.subject, after)):
            after = messages[-1].sequence
            for event in (event for each in messages for event in Commit.model_validate_json(each.data).events):
                if event.type == CapabilitiesDeclared.__name__:
                    fact, time = CapabilitiesDeclared.model_validate(event.data), int(event.time.timestamp() * 1000)
                    found.append(
                        CapabilitiesVersion(
                            version=fact.capabilities_version, declared_at=time, capabilities=fact.capabilities
                        )
                    )
            del found[:-1000]
        return found
