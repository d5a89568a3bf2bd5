"""What `verify` catches: from anyone who edits a history, and from a node that signs a false one."""

import copy
import itertools
import json
import random

import pytest

from roost_contracts.members.authority import Authority
from roost_domain.relay.contract import ContractEstablished
from roost_domain.relay.history import History, verify
from roost_domain.relay.identity import UntrustedError, to_base64
from roost_domain.relay.judging import judge
from tests.relay import wat
from tests.relay.hands import Hand, new_key
from tests.relay.rules.table import Table, limits, load, places


@pytest.fixture(scope="module")
def table():
    table = Table()
    table.say("actuator", "counter_proposal", counter_proposal={"resource_requirement": {"cpu_cores": 1}})
    table.agree().say("planner", "complete", data={"score": 0.5})
    return table


def rejected(table, history, fault=None):
    with pytest.raises(UntrustedError, match=fault):
        verify(history, table.node.root, load)


def test_a_true_history_gives_its_contract_with_the_right_root_only(table):
    history = History.model_validate_json(table.history().model_dump_json())
    assert verify(history, table.node.root, load) == table.contract
    with pytest.raises(UntrustedError, match="not by the key"):
        verify(history, new_key().public_key(), load)


def test_changing_or_removing_a_field_of_any_record_is_detected(table):
    history, rng = table.history(), random.Random(1)
    every = list(places(history.records))
    for *path, last in [*(each for each in every if len(each) <= 2), *rng.sample(every, 100)]:
        records = holder = json.loads(json.dumps(history.records))
        for key in path:
            holder = holder[key]
        old = holder[last]
        other = rng.choice([each for each in (None, "", "x", 7, True, [], {"x": 1}) if each != old])
        if rng.random() < 0.3:
            del holder[last]
        else:
            holder[last] = other if path else {}
        rejected(table, history.model_copy(update={"records": records}))


def test_a_signature_has_one_spelling(table):
    history = table.history()
    text = history.records[1]["signature"]
    history.records[1]["signature"] = text[:-3] + chr(ord(text[-3]) + 1) + "=="
    rejected(table, history, "record 2")


def test_dropped_repeated_reordered_and_truncated_records_are_detected(table):
    history = table.history()
    records, count = history.records, len(history.records)
    orders = [order for size in range(count) for order in itertools.combinations(range(count), size)]
    orders += [
        *random.Random(1).sample([*itertools.permutations(range(count))], 20),
        *(sorted([*range(count), twice]) for twice in range(count)),
    ]
    for order in orders:
        if list(order) != [*range(count)]:
            rejected(table, history.model_copy(update={"records": [records[at] for at in order]}))
    seal = history.seal.model_copy(update={"length": count - 1, "head": records[-2]["hash"]})
    rejected(table, history.model_copy(update={"records": records[:-1], "seal": seal}), "seal is not signed")


def test_another_module_or_contract_id_is_detected(table):
    history = table.history()
    rejected(
        table, history.model_copy(update={"module": to_base64(wat.answering({}))}), "not the one that was proposed"
    )
    rejected(table, history.model_copy(update={"contract_id": "ct-hub-" + "0" * 20}), "seal is not signed")


def test_only_the_home_node_can_sign_records(table):
    edge = Authority("edge", new_key())
    edge.certificate = table.node.certify("node:edge", edge.root)
    edge.root = table.node.root
    edge._session = edge._new_session()
    rejected(table, table.history(node=edge), "record 1: it is not signed by node:hub")


def test_a_node_cannot_make_up_an_output(table):
    first, second = table.records[:2]
    output = second.output | {"state": second.output["state"] | {"terms": {"price": 0}}}
    for lie in [
        second.model_copy(update={"output": output}),
        second.model_copy(update={"output": None, "failure": "it trapped"}),
        second.model_copy(update={"forced": {"outcome": "completed", "reason": ""}}),
        ContractEstablished(**dict(second)),
    ]:
        rejected(table, table.history([first, lie]), "record 2: the module does not give what was recorded")


def test_a_node_cannot_make_up_an_answer():
    table = Table()
    proposed = table.contract
    no = table.say("planner", "reject")
    yes = judge(proposed, no.input | {"type": "accept"}, table.run)
    rejected(table, table.history([table.records[0], yes]), "needs its envelope")
    borrowed = yes.model_copy(update={"envelope": no.envelope, "credentials": no.credentials})
    rejected(table, table.history([table.records[0], borrowed]), "not what the party signed")

    double = Hand("lab/planner", "plan_path")  # The root can certify any key under any name.
    key, raw = table.key_of(double), double.says(table.view, "accept")
    forged = yes.model_copy(update={"envelope": to_base64(raw), "credentials": {key.id.hex(): key.credential}})
    rejected(table, table.history([table.records[0], forged]), "not_a_party")


def test_a_node_cannot_use_an_answer_twice_or_for_other_terms(table):
    proposal, counter, accept = table.records[:3]
    rejected(table, table.history([proposal, counter, accept, accept]), "record 4: replayed")
    rejected(table, table.history([proposal, accept]), "record 2: stale")
    cheaper = judge(None, proposal.input | {"terms": {"price": 0}}, table.run)
    rejected(table, table.history([cheaper, counter]), "record 2: stale")


def test_a_node_cannot_show_the_module_looser_limits_than_a_party_declared(table):
    given = copy.deepcopy(table.records[0].input)
    given["parties"]["actuator"]["capability"]["constraints"] = limits(-90, 90)
    rejected(table, table.history([judge(None, given, table.run)]), "not the one that its hash names")


def test_a_node_cannot_expire_a_negotiation_early():
    table = Table()
    table.host("timeout")
    rejected(table, table.history(), "before negotiation_ttl")
