"""Approvals that are written straight to the log, as any asker may."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from roost_controller.approvals.webhook import Webhook, WebhookSettings
from roost_controller.consumers import follow_approvals
from roost_domain.approvals import APPROVAL, AskerRef
from roost_domain.approvals.commands import Ask, Question
from roost_domain.tasks.facts import TaskRef
from roost_platform.background import Background
from roost_platform.bus import Bus
from roost_platform.commits import open_log
from roost_platform.repository import Cause, Repository
from roost_platform.settings import Settings
from tests.approvals.asking import listed
from tests.support.tasks import TaskHandle
from tests.support.waiting import eventually

CAUSE = Cause.service("test")


@pytest.fixture
async def exits():
    async with AsyncExitStack() as undo:
        yield undo


async def log_at(url, exits):
    bus = await Bus.connect(Settings(nats_url=url, key="k" * 32), "test")
    exits.push_async_callback(bus.close)
    return await open_log(bus)


async def test_a_shared_approval_outlives_its_asker_and_wakes_every_waiter(stack, atespace, exits):
    approvals = Repository(await log_at(stack.service_env["ROOST_NATS_URL"], exits), APPROVAL)
    tasks = [TaskHandle(stack, name, atespace).apply(command=["true"], suspend=True) for name in "abc"]
    refs = [TaskRef(name=task.name, id=task.status["id"]) for task in tasks]
    asker = AskerRef(kind="Task", **dict(refs[0]))
    for id, waiters in (("shared", refs), ("own", refs[:1]), ("no-task-waits", [None])):
        for waiter in waiters:
            await approvals.execute((atespace, id), Ask((atespace, id), asker, Question("spend", 600), waiter), CAUSE)

    tasks[0].delete()
    eventually(lambda: "own" not in listed(stack, atespace))
    first = stack.api("GET", f"/v1/atespaces/{atespace}/approvals?limit=1").json()
    assert list(listed(stack, atespace, f"?pageToken={first['nextPageToken']}")) == ["no-task-waits"]
    stack.ax("approve", "task", "b", "c", "-a", atespace)
    for task in tasks[1:]:
        wakes = eventually(lambda task=task: [each for each in task.events() if each["type"] == "WakeRequested"])
        assert [each["data"]["approval"] for each in wakes] == ["shared"]


async def test_a_delivery_that_hangs_or_keeps_failing_holds_up_no_other_and_is_given_up(nats_url, exits, caplog):
    heard, release = [], asyncio.Event()

    async def receive(request):
        heard.append(id := json.loads(await request.read())["data"]["metadata"]["name"])
        if id == "hangs":
            await release.wait()
        return web.Response(status=307 if id == "fails" else 200, headers={"Location": "/elsewhere"})

    server = await exits.enter_async_context(RawTestServer(receive))
    log, replicas = await log_at(nats_url, exits), Background()
    settings = WebhookSettings(
        nats_url=nats_url,
        key="k" * 32,
        approval_webhook_url=str(server.make_url("/")),
        approval_webhook_secret="A" * 32,
        approval_webhook_retry_seconds=2.9,
    )
    for _ in range(2):
        replicas.spawn(follow_approvals(log, "webhook", (await Webhook.open(settings, log, exits)).on_commit))
    exits.push_async_callback(replicas.close)
    exits.callback(release.set)
    for id in ("hangs", "fails", "works"):
        ask = Ask(("default", id), AskerRef(kind="Workflow", name="w", id="1"), Question("go", 600))
        await Repository(log, APPROVAL).execute(ask.key, ask, CAUSE)

    await asyncio.to_thread(eventually, lambda: "gave up" in caplog.text)
    assert "gave up telling the webhook of ApprovalAsked for approval default/fails" in caplog.text
    assert "status 307" in caplog.text
    assert (heard.count("hangs"), heard.count("works")) == (1, 1)
