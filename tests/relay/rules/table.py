"""A contract with no node around it. The test holds every key, the root's too."""

from functools import cache

from roost_contracts.members.authority import Authority
from roost_domain.relay import envelope, identity
from roost_domain.relay.contract import Party, Proposal, after, contract_id
from roost_domain.relay.history import History, Seal, sealed_bytes
from roost_domain.relay.identity import Credential, to_base64
from roost_domain.relay.intents import built_in_intents
from roost_domain.relay.judging import input_from, judge
from roost_domain.relay.resources import render_contract
from roost_platform.relay import wasm
from tests.relay.hands import Hand, new_key, now_ms

STANDARD = wasm.built_in("standard")
load = cache(wasm.Module)


def limits(low, high):
    return {"actuator_safety_limits": {"min_angle": low, "max_angle": high}}


def places(value, path=()):
    """The path of every field and item in a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def party_of(hand):
    fingerprint, capability = identity.fingerprint(hand.key.public_key()), hand.capability
    return Party(
        member=hand.member, node="hub", fingerprint=fingerprint, capability=capability, capability_hash=capability.hash
    )


class Table:
    def __init__(self, code=STANDARD, *, quorum=3, terms=None):
        self.code, self.run = code, load(code)
        self.node = Authority("hub", new_key())
        self.hands = {
            "vision": Hand("lab/vision", "detect_objects"),
            "planner": Hand("lab/planner", "plan_path"),
            "actuator": Hand("lab/actuator", "actuate", constraints=limits(-45, 45)),
        }
        self.id, self.contract, self.records = contract_id("hub", "lab", "one"), None, []
        proposal = Proposal(
            contract_id=self.id,
            session_id="ab" * 16,
            atespace="lab",
            by="operator",
            intent=built_in_intents()["dynamic_tracking"],
            module=self.run.hash,
            quorum=quorum,
            timeout_ms=3_000_000,
            fallback_strategy=None,
            terms=terms or {},
            parties={role: party_of(hand) for role, hand in self.hands.items()},
        )
        self.host("propose", **proposal.model_dump(mode="json"))

    @property
    def view(self):
        return render_contract(self.contract)

    def key_of(self, hand):
        member = self.node.certify(hand.member, hand.key.public_key())
        return identity.check_credential(Credential(member=member, session=hand.signer.certificate), self.node.root)

    def host(self, type, **given):
        return self.add(judge(self.contract, {"type": type, "now": now_ms()} | given, self.run))

    def say(self, role, type, **said):
        hand = self.hands[role]
        raw, key = hand.says(self.view, type, **said), self.key_of(hand)
        record = judge(self.contract, input_from(self.contract, envelope.parse(raw), key, now_ms()), self.run)
        evidence = {"envelope": to_base64(raw), "credentials": {key.id.hex(): key.credential}}
        return self.add(record.model_copy(update=evidence))

    def agree(self):
        for role in self.hands:
            if not self.contract.has_agreed(role):
                self.say(role, "accept")
        assert self.contract.phase == "ESTABLISHED"
        return self

    def add(self, record):
        self.records.append(self.signed(record, self.records))
        self.contract = after(self.contract, self.records[-1])
        return self.records[-1]

    def signed(self, record, before, node=None):
        signer, key = (node or self.node).session()
        shown = {} if before and not node else {key.id.hex(): key.credential}
        place = {"sequence": len(before) + 1, "previous": before[-1].hash if before else ""}
        record = record.model_copy(update=place | {"key_id": key.id.hex(), "credentials": record.credentials | shown})
        hash = record.hashed(self.id)
        return record.model_copy(update={"hash": hash, "signature": to_base64(signer.sign("record", hash.encode()))})

    def history(self, records=None, node=None):
        """Any records that are given are numbered, chained and signed anew, as a dishonest node could."""
        chain = []
        for record in records or self.records:
            chain.append(self.signed(record, chain, node))
        (signer, key), now = self.node.session(), now_ms()
        signature = to_base64(signer.sign("seal", sealed_bytes(self.id, len(chain), chain[-1].hash, now)))
        return History(
            contract_id=self.id,
            module=to_base64(self.code),
            records=[{"type": type(each).__name__} | each.model_dump(mode="json") for each in chain],
            seal=Seal(
                length=len(chain), head=chain[-1].hash, exported_at=now, credential=key.credential, signature=signature
            ),
        )
