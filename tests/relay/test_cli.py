"""relay-cli against a real node. It runs in a thread, since the agents need the test's event loop."""

import asyncio
import copy
import io
import json
import re
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import pytest
import wasmtime

from roost.relay import Counter, Reject
from roost_domain.relay.identity import public_pem
from roost_platform.relay import wasm
from tests.relay.test_cli_offline import CAMERA, LEASE, Cli, write
from tests.relay.world import LIMITS, new_key
from tests.support.waiting import until

ESCAPE = "\x1b[2J\nError: forged"


@pytest.fixture
def cli(world, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Cli(capsys, "--node", world.url, f"--token={world.node.token}", "-a", world.atespace)


async def test_a_member_is_admitted_declares_changes_and_is_revoked(world, cli):
    member = f"{world.atespace}/camera"
    await world.client.admit("camera", new_key().public_key(), metadata={"site": "north"})

    def story():
        key = cli.json("keygen key.pem --bits 2048")["fingerprint"]
        assert cli("admit camera --key key.pem") == f"{member} admitted with the key {key}\n"
        assert cli.json("members")["items"][0]["metadata"] == {"site": "north"}
        assert "(version 1)" in cli("capability declare camera", write("a.yaml", CAMERA))
        write("saved.json", cli("capability list camera -o json"))
        cli("capability declare camera", write("b.yaml", CAMERA.replace("true", "false")))
        assert re.search(
            rf"{member} +2 +detect_objects +max_latency_ms=50 +gpu_accelerated=false", cli("capability list")
        )
        for sides in ("camera@1 camera", f"saved.json {member}@2", "a.yaml camera"):
            assert "!! LOST     context.gpu_accelerated: true -> false" in cli(f"capability diff {sides}", code=1)
        assert cli("capability diff camera b.yaml") == ""
        assert "name one from 1 to 2" in cli.error("capability diff camera@3 camera", code=2)
        assert "is not a member" in cli.error("capability list nobody")

        elsewhere = Cli(cli.capsys, *cli.common[:3])
        assert member in elsewhere("members -A") and member not in elsewhere("members")
        assert "detect_objects" in elsewhere("capability list", member)
        assert cli.json("key root")["fingerprint"] in (digest := cli("digest")) and member in digest
        assert "revoked" in cli("revoke camera --reason stolen")
        assert re.search(rf"{member} +revoked", cli("members"))
        assert "token" in cli.error("members --token wrong")

    await asyncio.to_thread(story)


async def test_the_lease_example_runs_on_a_node(world, cli):
    holder, grantor = world.agent("holder"), world.agent("grantor")
    holder.declare("train_model")
    grantor.declare("lend_gpu", context={"gpu_accelerated": True})
    await world.start(holder, grantor)
    intent = (LEASE / "intent.yaml").read_text()

    def begin():
        hash = cli.json("module upload lease", LEASE / "lease.wasm")["hash"]
        assert re.search(rf"lease +own +\S+ +{hash}\n", cli("module list"))
        assert "is built in" in cli.error(
            "intents apply", write("two.yaml", f"{intent}---\n" + intent.replace("gpu_lease", "path_planning"))
        )
        assert cli("intents apply", LEASE / "intent.yaml") == "intent gpu_lease created\n"
        assert cli("intents apply", LEASE / "intent.yaml") == "intent gpu_lease unchanged\n"
        assert re.search(r"gpu_lease +own +lease +holder=train_model,grantor=lend_gpu", cli("intents"))
        assert "terms.duration_ms must be" in cli.error("contract create gpu_lease")
        assert "grantor needs memory_gb: 80" in cli.error("contract create gpu_lease --require grantor:memory_gb=80")

        short = cli("contract create gpu_lease --terms", "{duration_ms: 20}").strip()
        assert cli("contract watch", short).endswith("TERMINATED (completed): the lease ran out\n")
        write("terms.json", '\ufeff{"duration_ms": 600000}\r\n')
        return cli.json(
            "contract create gpu_lease --terms @terms.json --timeout 2m --require gpu_accelerated=true --wait"
        )

    long = await asyncio.to_thread(begin)
    assert (long["state"], long["negotiation_ttl"] - long["created_at"]) == ("ESTABLISHED", 120_000)
    await next(each for each in holder.contracts if each.id == long["contract_id"]).signal(None)

    def end():
        renewal = json.loads(cli("contract export", long["contract_id"]))["records"][-1]
        assert renewal["input"]["type"] == "signal"
        assert renewal["output"]["effects"] == [{"type": "set_timer", "at": renewal["input"]["now"] + 600_000}]
        assert cli("intents delete gpu_lease") == "intent gpu_lease deleted\n" and "gpu_lease" not in cli(
            "intents list"
        )
        assert cli.json("contract list --state established")["items"][0]["contract_id"] == long["contract_id"]
        assert cli("contract cancel --reason enough", long["contract_id"]).endswith("TERMINATED (cancelled): enough\n")
        assert cli.json("contract watch", long["contract_id"], code=1)["outcome"] == "cancelled"
        assert len(cli("contract list").splitlines()) == 3 and len(cli("contract list --limit 1").splitlines()) == 2

    await asyncio.to_thread(end)


async def test_a_contract_is_inspected_reviewed_traced_and_verified(world, cli, monkeypatch):
    planner, actuator = world.agent("planner"), world.agent("actuator")
    corrected, moves = asyncio.Event(), []
    planner.declare("plan_path", constraints={"max_latency_ms": 10})
    actuator.capability("actuate", constraints=LIMITS | {"max_latency_ms": 10})(lambda message: moves.append(message))

    @actuator.on_proposal
    async def answer(proposal):
        if not proposal.problems:
            return Counter({})
        await corrected.wait()
        limits = {"min_angle": -30, "max_angle": 30}
        return Counter({"resource_requirement": {"cpu_cores": 2}, "actuator_safety_limits": limits, ESCAPE: ESCAPE})

    await world.start(planner, actuator)
    run = asyncio.to_thread
    assert "needs the header" in await run(cli.error, "contract create realtime_control")
    id = (await run(cli, "contract create realtime_control --header", "X-Realtime-Priority: high")).strip()

    async def is_malformed():
        return (await world.client.contract(id)).parties[1].problems

    await until(is_malformed)
    fault = f"actuator ({world.atespace}/actuator): resource_requirement.cpu_cores: is required"
    assert fault in await run(cli, "contract inspect", id)
    with redirect_stdout(io.StringIO()) as watched:
        watch = asyncio.create_task(run(cli, "contract watch", id))
        await until(lambda: fault in watched.getvalue())
        corrected.set()
        await until(lambda: "2/2 accepted  ESTABLISHED\n" in watched.getvalue())
        (contract,) = planner.contracts
        for angle in (60, 10):
            await contract.send({"angle": angle})
        await until(lambda: moves)
        await contract.complete({"moves": 1})
        await watch
    assert watched.getvalue().count(fault) == 1
    monkeypatch.setattr(wasm, "Module", cache(wasm.Module))  # Compiling it for each check would take seconds.

    def afterwards():
        shown = cli("contract inspect", id)
        assert "Agreed limits:\n  actuator: max_angle=30 min_angle=-30" in shown and '{"moves": 1}' in shown
        assert "\x1b" not in shown and "\nError" not in shown and "\\x1b[2J\\nError" in shown
        assert re.search(rf"outside_capability +{world.atespace}/planner +{id} +angle is outside", cli("drops"))
        tree = cli("trace", id)
        assert "malformed: resource_requirement.cpu_cores" in tree and "messages: 1" in tree
        assert tree == cli("trace", cli.json("contract inspect", id)["session_id"])
        items = cli.json("trace", id)["items"]
        (message,) = [each for each in items if each["type"] == "MessageSent"]
        assert items[message["parent"]]["span_id"] == message["causality_id"]
        assert "has no events" in cli.error("trace", "0" * 32) and "no session's" in cli.error("trace ../members")
        write("root.pem", cli("key root"))
        check_verification(Cli(cli.capsys), cli("contract export", id))

    await run(afterwards)


def check_verification(cli, text):
    verify, history = "contract verify --root root.pem", json.loads(text)
    assert cli(verify, write("history.json", text)).startswith(f"Verified: {len(history['records'])} records")
    resaved = json.dumps(history, indent=2, sort_keys=True).replace("\n", "\r\n").encode("utf-16")
    assert cli.json(verify, write("resaved.json", resaved))["contract"]["outcome"] == "completed"
    changed, records = copy.deepcopy(history), history["records"]
    changed["records"][-1]["input"]["data"]["moves"] = 2
    for content, said in [
        (json.dumps(changed), f"record {len(records)}: it has been changed"),
        (json.dumps(history | {"records": [records[0], *records[2:]]}), "dropped or moved"),
        (json.dumps(history | {"records": records[:-1]}), "the seal is for"),
        (json.dumps(history | {"seal": history["seal"] | {"length": len(records) - 1}}), "seal is not signed"),
        (json.dumps(history | {"format": 2}), "upgrade"),
        (text.replace('"moves": 1', '"moves": 2, "moves": 1', 1), "repeats a key"),
        (text[:-100], "not a contract's history"),
        ("[" * 100_000, "nested more than"),
        ("{}", "contract_id: field required"),
    ]:
        assert said in cli.error(verify, write("bad.json", content))
    Path("root.pem").write_text(public_pem(new_key().public_key()))
    assert "is not by the key" in cli.error(verify, "history.json")


async def test_only_its_reviewer_decides_a_review(world, cli):
    planner = world.agent("planner")
    planner.declare("plan_path")
    planner.on_proposal(lambda proposal: Reject(ESCAPE) if proposal.terms else None)
    await world.start(planner)

    def story():
        reviewer = world.node.new_token(["approve", "read"])
        token = f"--token={reviewer['token']}"
        id = cli("contract create path_planning --wait").strip()
        assert "waits for no review" in cli.error("contract review --approve", id)
        assert "is SUSPENDED: look" in cli(
            "contract review --reason look --timeout 1h --reviewer", reviewer["name"], id
        )
        assert re.search(rf"Review:\n.*\n  Reviewer: +{reviewer['name']}\n", cli("contract inspect", id))
        assert reviewer["name"] in cli.error("contract review --approve", id)
        assert cli("contract review --approve", id, token) == f"{id} is ESTABLISHED\n"
        cli("contract review", id)
        assert cli.json("contract review --reject --reason no", id, token)["outcome"] == "rejected"
        assert re.search(r"ApprovalDecided.* no\n.*↳ ContractTerminated", cli("trace", id))

        code, out, err = cli.run("contract create path_planning --wait --terms", "{hard: true}")
        assert code == 1 and out.startswith("ct-") and "TERMINATED (rejected)" in err
        assert "\x1b" not in err and "\nError" not in err

    await asyncio.to_thread(story)


async def test_inspect_names_the_step_that_a_module_failed(world, cli):
    answer = json.dumps({"state": {"phase": "PROPOSED", "answers": {}}})
    # It takes the proposal, which is the longest request, and traps on the rest.
    source = f"""(module (memory (export "memory") 2) (data (i32.const 0) {json.dumps(answer)})
        (func (export "alloc") (param i32) (result i32) i32.const 1024)
        (func (export "step") (param i32 i32) (result i64)
            (if (i32.lt_u (local.get 1) (i32.const 500)) (then unreachable)) i64.const {len(answer)}))"""
    planner = world.agent("planner")
    planner.declare("plan_path")
    await world.start(planner)
    await world.client.upload_module("brittle", bytes(wasmtime.wat2wasm(source)))
    id = (await asyncio.to_thread(cli, "contract create path_planning --module brittle")).strip()

    async def has_failed():
        return (await world.client.contract(id)).failure

    await until(has_failed)
    assert re.search(
        r"the module failed on record \d \(accept\): it trapped", await asyncio.to_thread(cli, "contract inspect", id)
    )
    await world.client.cancel(id)
