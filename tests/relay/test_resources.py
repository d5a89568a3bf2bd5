"""Resource negotiation on a real node. Its listeners have a minute to answer, so that a stall is never silence."""

import asyncio
import signal
import sys
from contextlib import suppress

import pytest

from roost.relay import CounterOffer, GrantLostError, Reject
from roost_domain.errors import ConflictError
from roost_domain.relay.link_pb2 import Packet
from tests.relay.world import refused
from tests.support.waiting import until

LONG = {"timeout": 120, "lease": 600}
PATIENT = {"ROOST_RNP_TIMEOUT_MS": "60000"}


@pytest.fixture(scope="module")
def patient_processes(node):
    yield (started := [])
    if (running := node.processes.get("contracts")) in started:
        node.stop("contracts", signal.SIGKILL)
    if running is None or running in started:
        node.start("contracts")


@pytest.fixture(autouse=True)
def patient(node, patient_processes):
    """The last test leaves an ordinary node, which saves a restart."""
    if node.processes["contracts"] not in patient_processes:
        node.stop("contracts")
        node.start("contracts", env=PATIENT)
        patient_processes.append(node.processes["contracts"])


async def stands(world, name="gpu-0", **wanted):
    async def holds():
        return wanted.items() <= dict(await world.client.resource(name)).items()

    await until(holds)


async def use(agent, name="gpu-0", **options):
    async with agent.resource(name, **LONG | options) as grant:
        return grant.fence


async def cli(world, *words):
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", "from roost_cli.relay.main import main; main()"),
        *("--node", world.url, f"--token={world.node.token}", "-a", world.atespace, "resource", *words),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )


async def said(process):
    output, _ = await asyncio.wait_for(process.communicate(), 120)
    return process.returncode, output.decode()


async def test_contenders_take_turns_and_every_listener_hears_of_each(world):
    agents, inside, fences = [world.agent(name) for name in "abc"], [], []
    asked, told = [], []
    for agent in agents:
        agent.on_resource_request("gpu-0")(lambda request: asked.append(request.requester))
        agent.on_resource_allocated("gpu-0@hub")(lambda allocation: told.append(allocation.fence))
    await world.start(*agents)
    await stands(world, listeners=3)

    async def contend(agent):
        for _ in range(5):
            async with agent.resource("gpu-0", **LONG) as grant:
                inside.append(agent)
                assert (await agent.client.check_fence("gpu-0", grant.fence)).current
                fences.append(grant.fence)
                assert inside == [agent]
                inside.pop()

    await asyncio.gather(*map(contend, agents))
    assert fences == list(range(1, 16))
    assert sorted(asked) == sorted([each.member for each in agents] * 15)
    await until(lambda: sorted(told) == sorted(fences * 3))
    await stands(world, holder=None, waiting=0)
    assert not (await world.client.check_fence("gpu-0", 15)).current
    query = "SELECT 1 FROM roost.events WHERE type = 'ResourceAllocated' AND data::text LIKE $1"

    async def is_in_the_shared_log():
        return len(await asyncio.to_thread(world.node.sql, query, f"%{world.atespace}/%")) == 15

    await until(is_in_the_shared_log)


@pytest.mark.parametrize(("policy", "fences"), [("highest_priority", [3, 2]), ("first_come", [2, 3])])
async def test_the_policy_picks_the_next_holder(world, policy, fences):
    await world.start(agent := world.agent("a"))
    await world.client.set_resource_policy("gpu-0", policy)
    waiters = []
    async with agent.resource("gpu-0", **LONG):
        for priority in (1, 9):
            waiters.append(asyncio.create_task(use(agent, priority=priority)))
            await stands(world, waiting=len(waiters))
        with refused("timed_out", "gpu-0 was not granted"):
            await use(agent, priority=100, timeout=0.05)
        await stands(world, waiting=2)
    assert await asyncio.gather(*waiters) == fences


async def test_a_counter_offer_defers_and_one_that_keeps_rejecting_is_overruled_and_matched_last(world):
    asker, grump, answers = world.agent("asker"), world.agent("grump"), [CounterOffer(300)]
    asker.declare("plan_path", constraints={"max_latency_ms": 50})
    grump.declare("plan_path", constraints={"max_latency_ms": 5})
    grump.on_resource_request("gpu-0")(lambda _: answers.pop() if answers else Reject("mine \ud800" + "\0" * 999))
    await world.start(asker, grump)
    await stands(world, listeners=1)

    async def planner():
        return (await world.client.propose("path_planning")).parties[0].member

    now = asyncio.get_running_loop().time
    began = now()
    assert await use(asker) == 1 and now() - began >= 0.29
    assert await planner() == grump.member
    with refused("resource_rejected", "grump rejected the request: mine"):
        await use(asker)

    async def is_granted():
        with suppress(ConflictError):
            return await use(asker)

    assert await until(is_granted) == 2
    assert await planner() == asker.member


async def test_bad_requests_are_refused_with_their_cause(world):
    await world.start(agent := world.agent("a"))
    for options, fault in (({"priority": 101}, "priority"), ({"lease": 0}, "lease"), ({"timeout": -1}, "timeout")):
        with refused("invalid", fault):
            await use(agent, **options)
    with refused("invalid", "NAME@NODE"):
        await use(agent, "GPU 0")
    with refused("no_such_node", "nowhere"):
        await use(agent, "gpu-0@nowhere")
    with refused("invalid", "fair_share"):
        await world.client.set_resource_policy("gpu-0", "loudest")
    with refused("invalid", "defer_ms"):
        CounterOffer(10_001)
    before = await world.drop_counts()
    await agent._run()._link.send(Packet(resource=b'{"type": "CLAIM"}'))

    async def is_dropped():
        return (await world.drop_counts() - before)["malformed"]

    await until(is_dropped)
    assert await use(agent) == 1
    assert [each.resource for each in await world.client.list_resources()] == ["gpu-0"]


async def test_the_cli_runs_a_command_under_a_grant_and_tells_a_stale_fence(world):
    script = "echo $RELAY_RESOURCE $RELAY_FENCE; exit 7"
    held = await cli(world, "hold", "gpu-0", "--priority", "5", "--lease", "10m", "--", "sh", "-c", script)
    assert await said(held) == (7, "gpu-0 1\n")
    await stands(world, holder=None)
    assert await said(await cli(world, "check", "gpu-0", "1")) == (1, "fence 1 of gpu-0 is stale: nobody holds it\n")


async def test_a_stopped_holder_loses_its_lease_and_ends_its_command_when_it_goes_on(world):
    await world.start(agent := world.agent("a"))
    held = await cli(world, "hold", "gpu-0", "--lease", "2s", "--", "sh", "-c", "echo $RELAY_FENCE; sleep 600; true")
    try:
        fence = int(await asyncio.wait_for(held.stdout.readline(), 120))
        with suppress(ProcessLookupError):  # A stall may have cost it the lease already.
            held.send_signal(signal.SIGSTOP)
        assert await use(agent) > fence
    finally:
        with suppress(ProcessLookupError):
            held.send_signal(signal.SIGCONT)
    code, output = await said(held)  # It returns only once `sleep` has closed the pipe too.
    assert code == 1 and f"with fence {fence} is lost" in output


async def test_a_restart_keeps_the_holder_the_waiter_and_the_listeners_and_silence_holds_nothing_up(world):
    holder, waiter, mute, asked = world.agent("holder"), world.agent("waiter"), world.agent("mute"), []

    @mute.on_resource_request("gpu-1")
    async def never(request):
        asked.append(request.answer_within_ms)
        await asyncio.Future()

    async def hold_briefly(entered):
        async with holder.resource("brief", timeout=120, lease=1):
            entered.set()
            await asyncio.Future()

    await world.start(holder, waiter, mute)
    await world.client.set_resource_policy("gpu-0", "fair_share")
    async with holder.resource("gpu-0", **LONG) as grant:
        waiting = asyncio.create_task(use(waiter))
        entered = asyncio.Event()
        brief = asyncio.create_task(hold_briefly(entered))
        await entered.wait()
        await asyncio.to_thread(world.node.stop, "contracts", signal.SIGKILL)
        with pytest.raises(GrantLostError, match="grant of brief"):
            await brief
        await asyncio.to_thread(world.node.start, "contracts")
        await stands(world, holder=holder.member, waiting=1, policy="fair_share")
        assert (await world.client.check_fence("gpu-0", grant.fence)).current
    assert await waiting == grant.fence + 1
    await stands(world, "gpu-1", listeners=1)
    assert await use(waiter, "gpu-1") == 1
    assert await until(lambda: asked) == [200]
    assert await use(waiter, "brief") > 1
