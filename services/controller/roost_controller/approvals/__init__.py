"""Approvals: deadlines, waking whoever waits, withdrawal, and the webhook. Any number of replicas may run."""

from functools import partial
from typing import Any

import asyncpg

from roost_controller.approvals.tending import Tender
from roost_controller.approvals.webhook import Webhook, WebhookSettings
from roost_controller.consumers import follow_approvals
from roost_platform.settings import read_settings
from roost_platform.shell import Service


async def start_tending_approvals(service: Service[Any], pool: asyncpg.Pool) -> None:
    log, background = service.log, service.background
    tender = Tender(log, pool)
    background.every(0.2, partial(follow_approvals, log, "approvals", tender.on_commit))
    background.every(1, tender.sweep)
    # A consumer of its own, so that a slow receiver delays no wake.
    if webhook := await Webhook.open(read_settings(WebhookSettings, "approvals"), log, service.exits):
        background.every(0.2, partial(follow_approvals, log, "approval-webhook", webhook.on_commit))
