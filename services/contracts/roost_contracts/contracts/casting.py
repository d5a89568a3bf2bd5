"""Finding parties among the members, and noticing when a party is no longer what its contract says."""

from collections.abc import Callable, Collection
from dataclasses import replace

from roost_contracts.members.presence import Presence
from roost_contracts.members.roster import Roster
from roost_domain.relay import matching
from roost_domain.relay.capabilities import Capability
from roost_domain.relay.contract import Contract, Party
from roost_domain.relay.intents import Intent, Pool
from roost_domain.relay.matching import Candidate, NoMatchError
from roost_domain.relay.members import Member
from roost_domain.relay.resources import ContractRequest
from roost_domain.relay.values import Json


def _party(member: Member, capability: Capability) -> Party:
    return Party(
        member=member.id,
        node=member.node,
        fingerprint=member.fingerprint,
        capability=capability,
        capability_hash=capability.hash,
    )


class Casting:
    def __init__(self, roster: Roster, presence: Presence, weight_of: Callable[[str], float]) -> None:
        self._members = roster.members
        self._presence = presence
        self._weight_of = weight_of

    def _pool(self, atespace: str, intent: Intent, without: Collection[str] = ()) -> list[Candidate]:
        functions = {role.function for role in intent.roles}
        return [
            replace(self._candidate(member, capability), weight=self._weight_of(member.id))
            for member in self._members.values()
            if member.atespace == atespace and member.id not in without
            for capability in member.capabilities
            if capability.function in functions
        ]

    def _candidate(self, member: Member, capability: Capability) -> Candidate:
        now = self._presence.of(member)
        return Candidate(member.id, capability, now.absence, now.is_linked)

    def cast(self, intent: Intent, request: ContractRequest, given: Pool) -> tuple[Intent, dict[str, Party]]:
        pool = self._pool(request.atespace, intent)
        heard = [each for each in pool if given == "degraded" or not each.capability.is_degraded]
        intent = matching.with_requirements(intent, request.requirements, request.role_requirements, heard)
        chosen = matching.choose(intent, matching.within(given, pool))
        return intent, {role: _party(self._members[each.member], each.capability) for role, each in chosen.items()}

    def _fill(self, contract: Contract, role: str, pool: list[Candidate]) -> Party:
        others = {
            name: Candidate(each.member, each.capability) for name, each in contract.parties.items() if name != role
        }
        chosen = matching.choose(contract.proposal.intent, matching.within(contract.proposal.pool, pool), others)[role]
        return _party(self._members[chosen.member], chosen.capability)

    def substitute(self, contract: Contract, role: str) -> Json:
        """The input that answers `find_substitute`. Nobody who has had the role gets it again."""
        tried = {each.member for each in (contract.parties[role], *contract.former.get(role, []))}
        pool = self._pool(contract.proposal.atespace, contract.proposal.intent, tried)
        if not contract.is_out(role):  # A party that can try again is better than one that may never come back.
            pool = [each for each in pool if each.is_linked]
        try:
            party = self._fill(contract, role, pool)
        except NoMatchError:
            return {"type": "substitute", "role": role, "party": None}
        return {"type": "substitute", "role": role, "party": party.model_dump(mode="json")}

    def drift(self, contract: Contract) -> Json | None:
        """The input for the first party that has left, or has another key or capability now."""
        for role, party in contract.parties.items():
            member = self._members.get(party.member)
            if role in contract.lost:
                continue
            if member is None or member.status != "admitted":
                return {"type": "party_lost", "role": role, "reason": f"{party.member} is no longer a member"}
            same = [each for each in member.capabilities if each.function == party.capability.function]
            is_where_it_was = (member.fingerprint, member.node) == (party.fingerprint, party.node)
            if is_where_it_was and same and same[0].hash == party.capability_hash:
                continue
            try:
                changed = self._fill(contract, role, [Candidate(member.id, each) for each in same])
            except NoMatchError:
                return {"type": "party_lost", "role": role, "reason": f"{party.member} no longer qualifies"}
            what = "capability" if is_where_it_was else "node" if member.fingerprint == party.fingerprint else "key"
            reason = f"{party.member} has a new {what}"
            return {"type": "party_changed", "role": role, "party": changed.model_dump(mode="json"), "reason": reason}
        return None
