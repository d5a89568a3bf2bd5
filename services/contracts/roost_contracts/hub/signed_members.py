"""The digest that `GET /v1/digest` gives. Edge nodes follow another, in directory.py."""

import random

from roost_contracts.hub.edges import Edges
from roost_contracts.members.authority import Authority
from roost_contracts.members.roster import Roster
from roost_contracts.settings import NodeSettings
from roost_contracts.storage import now_ms
from roost_domain.relay import identity
from roost_domain.relay.identity import Signed
from roost_domain.relay.members import Digest, DigestEntry
from roost_domain.tokens import Grant

_IN_MEMORY = 16


class SignedMembers:
    def __init__(self, authority: Authority, settings: NodeSettings, roster: Roster, edges: Edges) -> None:
        self._authority = authority
        self._settings = settings
        self._roster = roster
        self._edges = edges
        self._digests: dict[tuple[str, ...], tuple[float, Signed]] = {}
        roster.on_change.append(lambda _: self._digests.clear())
        edges.on_change.append(lambda _: self._digests.clear())

    def digest(self, grant: Grant) -> Signed:
        """Of the atespaces that the token covers. It is signed anew after a change, or after the sync interval."""
        scope, now, settings = tuple(sorted(grant.atespaces)), now_ms(), self._settings
        if (cached := self._digests.get(scope)) and now < cached[0]:
            return cached[1]
        authority = self._authority
        visible = [each for each in self._roster.members.values() if grant.covers(each.atespace)]
        own = DigestEntry(
            member=identity.node_id(authority.name),
            node=authority.name,
            fingerprint=identity.fingerprint(authority.root),
            certificate=authority.certificate,
        )
        entries = [DigestEntry(member=each.id, **dict(each)) for each in visible if each.status == "admitted"]
        admitted = (each for each in self._edges.nodes.values() if not each.is_revoked)
        entries += [DigestEntry(member=identity.node_id(each.name), node=each.name, **dict(each)) for each in admitted]
        digest = Digest(
            issued_at=now,
            expires_at=now + int(settings.bootstrap_seed_ttl * 1000),
            sync_interval_ms=int(settings.topology_sync_interval * 1000),
            members=[own, *sorted(entries, key=lambda each: each.member)],
            revoked=sorted(key for each in visible for key in each.revoked_keys),
        )
        if len(self._digests) >= _IN_MEMORY:
            self._digests.clear()
        seconds = min(settings.topology_sync_interval, settings.bootstrap_seed_ttl / 2) * random.uniform(0.8, 1)
        self._digests[scope] = now + seconds * 1000, identity.sign(authority.key, "digest", digest)
        return self._digests[scope][1]
