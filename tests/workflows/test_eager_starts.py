"""A start that its client's own worker decides. Whatever is not plain must end as it would through the api."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from roost import activity, workflow
from roost.client import Client, WorkflowFailureError
from roost.exceptions import ApplicationError, WorkflowAlreadyStartedError
from roost.testing import Replayer, WorkflowEnvironment
from roost.worker import Worker
from roost_domain.workflows import protocol
from roost_domain.workflows.reports import Accept, AcceptOpening
from roost_domain.workflows.steps import Launch
from tests.projector.rig import unique

began = []


@activity.defn
async def perform(how: str) -> str:
    began.append(activity.info().workflow_id)
    if how == "hang":
        await asyncio.Event().wait()
    return how


@workflow.defn
class Errand:
    @workflow.run
    async def run(self, how: str) -> list:
        if how == "stall":
            raise KeyError(how)
        if how == "sleep":
            await workflow.sleep(0.01)
        if how != "at once":
            await workflow.execute_activity(perform, how, start_to_close_timeout=timedelta(minutes=10))
        if how == "fail":
            raise ApplicationError("no good")
        if how == "continue":
            workflow.continue_as_new("at once")
        return [how, workflow.info().start_time.isoformat()]

    @workflow.query
    def start_time(self) -> str:
        return workflow.info().start_time.isoformat()


def serving(client):
    return Worker(
        client, task_queue="q", workflows=[Errand], activities=[perform], graceful_shutdown_timeout=timedelta()
    )


@pytest.fixture
async def client(stack):
    async with await Client.connect(stack.server, stack.token, unique("eager")) as client, serving(client):
        # A worker learns the server's time from what it is sent.
        await client.execute_workflow(Errand.run, "at once", id="first", task_queue="q")
        yield client


def execute(client, how, id, **options):
    return client.execute_workflow(Errand.run, how, id=id, task_queue="q", request_eager_start=True, **options)


async def was_eager(client, id):
    started, decided, *_ = (await client.get_workflow_handle(id).fetch_history()).events
    return started.time == decided.time


async def test_the_start_and_the_first_decision_are_one_commit_and_replay_the_same(client):
    for how in ("at once", "work", "sleep"):
        said, start_time = await execute(client, how, how)
        handle = client.get_workflow_handle(how)
        assert said == how
        assert await was_eager(client, how)
        assert await handle.result() == [how, start_time]
        assert await handle.query(Errand.start_time) == start_time
        await Replayer(workflows=[Errand]).replay_workflow(history := await handle.fetch_history())
        ordinary = (await client.get_workflow_handle("first").fetch_history()).events[0]
        assert (history.events[0].principal, history.events[0].causality_id) == (ordinary.principal, "")
    assert not await was_eager(client, "first")


async def test_other_endings_reach_the_starter(client):
    assert (await execute(client, "continue", "continued"))[0] == "at once"
    with pytest.raises(WorkflowFailureError, match="no good"):
        await execute(client, "fail", "failed")
    waiting = asyncio.create_task(execute(client, "hang", id := unique("hung")))
    while id not in began:
        await asyncio.sleep(0.01)
    with pytest.raises(WorkflowAlreadyStartedError):
        await execute(client, "work", id)
    await client.get_workflow_handle(id).terminate(reason="enough")
    with pytest.raises(WorkflowFailureError, match="enough"):
        await waiting
    assert began.count(id) == 1


async def test_a_used_id_a_repeated_request_and_a_bug_go_through_the_api(client):
    id = unique("again")
    results = await asyncio.gather(*(execute(client, "work", id, request_id="same") for _ in range(2)))
    assert results == [await execute(client, "work", id, request_id="same")] * 2
    assert began.count(id) == 1
    assert await execute(client, "work", id) != results[0]
    assert not await was_eager(client, id)
    handle = await client.start_workflow(Errand.run, "stall", id="bug", task_queue="q", request_eager_start=True)
    while not (await handle.describe()).stalled:
        await asyncio.sleep(0.01)
    await handle.terminate()


async def test_a_quota_of_requests_counts_every_start(client):
    await client.apply("{apiVersion: ax.io/v1alpha1, kind: Quota, metadata: {name: q}, spec: {requestsPerSecond: 999}}")
    async with asyncio.timeout(60):  # The service hears of the quota in a moment.
        while await execute(client, "at once", id := unique("paced")) and await was_eager(client, id):
            pass


async def test_the_test_environment_takes_the_option():
    async with await WorkflowEnvironment.start_time_skipping() as env, serving(env.client):
        assert (await execute(env.client, "sleep", "in memory"))[0] == "sleep"


@pytest.mark.parametrize(("ago", "taken"), [(-0.001, False), (0, True), (1.9, True), (2.1, False)])
def test_a_worker_whose_clock_is_off_does_not_give_the_run_its_time(ago, taken):
    now = datetime.now(UTC)
    decision = {"follows": 0, "through": 1, "engine": 1, "crowded": False, "orders": []}
    report = protocol.Report(
        id=1,
        run={"workflow_id": "w", "run_id": "r"},
        opening={"launch": Launch(workflow_type="T", task_queue="q"), "request_id": "r"},
        decision=decision | {"time": now - timedelta(seconds=ago)},
    )
    assert bool(AcceptOpening("default", Accept(report, "worker"))(None, now)) == taken
