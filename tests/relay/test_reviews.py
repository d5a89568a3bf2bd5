"""A contract that waits for a person."""

import asyncio
from types import SimpleNamespace

import pytest

from roost_domain.approvals.commands import Ask, Decide, Question
from roost_domain.approvals.state import APPROVAL, AskerRef
from roost_platform.repository import Repository
from tests.projector.rig import CAUSE
from tests.relay.world import refused
from tests.support.waiting import until


@pytest.fixture
async def piped(world):
    sink = world.sink()
    return SimpleNamespace(sink=sink, pipe=await world.piped(world.source(), sink))


async def approval(world, view, method="GET", action="", **options):
    path = f"/v1/atespaces/{world.atespace}/approvals/{view.review.approval_id}{action}"
    return await asyncio.to_thread(world.node.api, method, path, **options)


async def test_data_is_held_until_the_named_reviewer_approves(world, piped):
    doctor, nurse, writer = [await world.token(role) for role in ("approve", "approve", "write")]
    id = piped.pipe.id
    with refused("forbidden"):
        await world.client_for(doctor["token"]).request_review(id)
    view = await world.client_for(writer["token"]).request_review(id, doctor["name"], details={"dose": 5})
    await piped.pipe.send({"n": 1})
    with refused("refused", "SUSPENDED"):
        await world.client.request_review(id)
    for token, code in [
        (writer["token"], "forbidden"),
        (nurse["token"], "not_a_decider"),
        (world.node.token, "not_a_decider"),
    ]:
        with refused(code):
            await world.client_for(token).decide_review(id, approved=True)
    posing = {"external_event": "HUMAN_REVIEW_APPROVED", "reviewer_id": doctor["name"]}
    assert (await world.call("PATCH", f"/v1/contracts/{id}", nurse["token"], json=posing))[0] == 403
    assert ((await world.client.contract(id)).state, piped.sink.got) == ("SUSPENDED", [])
    assert '"dose":5' in (await approval(world, view)).text.replace(" ", "")

    status, resumed = await world.call("PATCH", f"/v1/contracts/{id}", doctor["token"], json=posing)
    assert (status, resumed["state"], resumed["review"]) == (200, "ESTABLISHED", None)
    assert await until(lambda: piped.sink.got) == [1]
    with refused("no_review"):
        await world.client.decide_review(id, approved=False)


async def test_the_approvals_api_decides_reviews_and_a_no_ends_the_contract(world, piped):
    id = piped.pipe.id
    view = await world.client.request_review(id)
    assert await world.client.wait(id, "SUSPENDED") == view
    assert (await approval(world, view, "POST", "/approve", json={})).status == 200
    assert (await world.client.wait(id, "ESTABLISHED")).state == "ESTABLISHED"

    view = await world.client.request_review(id)
    await piped.pipe.send({"n": 1})
    assert (await approval(world, view, "POST", "/deny", json={"reason": "unsafe"})).status == 200
    ended = await piped.pipe.ended()
    assert (ended.outcome, ended.reason, piped.sink.got) == ("rejected", "operator rejected it in review: unsafe", [])


async def test_a_review_that_nobody_decides_ends_the_contract(world, piped):
    await world.client.request_review(piped.pipe.id, timeout_ms=50)
    ended = await piped.pipe.ended()
    assert (ended.outcome, ended.reason, ended.failure) == ("expired", "nobody reviewed it in time", None)


async def test_cancelling_withdraws_the_approval(world, piped):
    view = await world.client.request_review(piped.pipe.id)
    await world.client.cancel(piped.pipe.id)

    async def is_withdrawn():
        return "Withdrawn" in (await approval(world, view)).text

    assert await until(is_withdrawn)


async def test_an_approval_that_a_task_made_under_the_reviews_id_approves_nothing(world, piped):
    view = await world.client.contract(piped.pipe.id)
    key = world.atespace, f"review-{view.contract_id[-20:]}-{view.records + 1}"

    async def ask_and_approve(log):
        for command in (
            Ask(key, AskerRef(kind="Task", name="a", id="b"), Question("say hello", 600)),
            Decide(key, "anyone", True),
        ):
            await Repository(log, APPROVAL).execute(key, command, CAUSE)

    await asyncio.to_thread(world.node.with_log, ask_and_approve)
    assert (await world.client.request_review(view.contract_id, "doctor-001")).outcome == "rejected"
