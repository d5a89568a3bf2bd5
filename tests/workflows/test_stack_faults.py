"""Workers, services and stores are killed, stopped and taken away under running workflows."""

import asyncio
import signal

from roost_cli.operator.stack.state import Process
from tests.support.waiting import eventually
from tests.workflows.stack_programs import Ask, Do, Relay, Sleep
from tests.workflows.stack_rig import kill, tally, tally_of


async def test_a_run_goes_on_though_the_service_dies_between_every_commit_and_its_dispatch(rig):
    with rig.dying_service() as service:
        rig.worker()
        assert await rig.run(Relay, [], id="relay") == [2, ["on"], "Expired"]
        eventually(lambda: rig.describe("left behind")["status"] == "Terminated")

    assert service.deaths >= {
        *("WorkflowStarted", "WorkflowContinuedAsNew", "WorkflowCompleted", "TimerStarted", "TimerFired"),
        *("ActivityScheduled", "ActivityStarted", "ActivityRetrying", "ActivityCompleted"),
        *("StepRequested", "StepBegun", "StepCompleted", "SignalReceived", "ApprovalAsked"),
    }


async def test_a_worker_that_was_stopped_past_its_lease_has_its_result_refused(rig):
    loser = rig.worker()
    handle = await rig.start(Do, "pass_gate", ["open"], id="run")
    eventually(lambda: rig.journal("gate"))
    loser.send_signal(signal.SIGSTOP)
    winner = rig.worker()
    eventually(lambda: rig.journal("gate")[-1]["pid"] == winner.pid)

    # The winner's attempt stays open, so that the loser's result is the first to come.
    rig.open_gate(f"open-{loser.pid}")
    loser.send_signal(signal.SIGCONT)
    eventually(lambda: rig.journal("through"))
    loser.send_signal(signal.SIGINT)
    loser.wait(60)  # It leaves once its result has been answered.
    assert not rig.events("run", "ActivityCompleted")

    rig.open_gate("open")
    assert await handle.result() == winner.pid


async def test_heartbeat_details_reach_the_next_attempt_though_the_worker_and_the_service_are_killed(rig):
    worker = rig.worker()
    handle = await rig.start(Do, "resume_from_heartbeat", [], id="run")
    await rig.heartbeat_stored(handle.result_run_id)

    kill(worker)
    rig.stack.kill("workflows")
    rig.worker()

    assert await handle.result() == [1, "row", 41]


async def test_services_and_workers_share_the_load_and_take_over_from_each_other(rig):
    second, its_workers = rig.service()
    workers = [rig.worker() for _ in range(3)]
    assert its_workers() in (1, 2)
    assert await asyncio.gather(*(tally(rig, each) for each in range(20))) == [tally_of(each) for each in range(20)]
    held = [await rig.start(Do, "pass_gate", ["open"], id=f"held-{each}") for each in range(40)]
    asking = [await rig.start(Ask, 3600, id=f"ask-{each}") for each in range(10)]
    eventually(lambda: len({each["id"] for each in rig.journal("gate")}) == len(held))
    assert {each["pid"] for each in rig.journal("gate")} == {each.pid for each in workers}

    with rig.stopped("workflows"):
        sleepers = [await rig.start(Sleep, 0.1, id=f"sleep-{each}") for each in range(10)]
        eventually(lambda: its_workers() == 3)
        assert all([await each.result() >= 0.1 for each in sleepers])
        approvals = eventually(lambda: len(found := rig.get("approvals")["items"]) == len(asking) and found)
        for each in approvals[:5]:
            await rig.client.approve(each["metadata"]["name"])
        eventually(lambda: len(rig.get("workflows?workflowType=Ask&status=Completed")["items"]) == 5)

    kill(second)
    kill(workers[0])
    for each in approvals[5:]:
        await rig.client.approve(each["metadata"]["name"])
    rig.open_gate("open")

    assert all([await each.result() for each in asking])
    assert {await each.result() for each in held} == {each.pid for each in workers[1:]}


async def test_steps_run_while_postgres_is_away(rig):
    postgres = Process.of(rig.stack.pid("postgres"))
    with rig.stopped("supervisor"):
        postgres.signal(signal.SIGINT)
        eventually(lambda: not postgres.alive())
        rig.worker()

        assert await rig.run(Relay, [], id="relay") == [2, ["on"], "Expired"]
        assert await tally(rig, 10) == tally_of(10)
        assert rig.stack.api("GET", "/v1/workflows").status == 503
