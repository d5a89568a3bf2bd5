"""An inbox on real JetStream, when appends go unanswered and when it is full."""

import asyncio
from types import SimpleNamespace

import pytest

from roost_contracts.traffic import inbox
from roost_contracts.traffic.drops import Drops
from roost_domain.errors import UnavailableError
from roost_domain.relay import envelope
from roost_platform.background import Background
from roost_platform.bus import Bus
from roost_platform.streams import stream_of
from tests.projector.rig import unique
from tests.relay.rules.table import Table


@pytest.fixture
async def box(node):
    bus, table = await Bus.connect(node.service_settings, "test"), Table().agree()
    frames, hand = stream_of(bus, "frames", unique("test")), table.hands["planner"]
    await frames.ensure()
    roster = SimpleNamespace(keys=SimpleNamespace(keep_signer=lambda key: asyncio.sleep(0)))
    made = inbox.Inbox(
        inbox.Office(SimpleNamespace(frames=frames), roster, Drops(), Background()), lambda: table.contract, "actuator"
    )
    messages = [envelope.parse(hand.data(table.view, "actuator", {"n": n})) for n in range(3)]
    yield SimpleNamespace(inbox=made, frames=frames, put=lambda n: made.put(messages[n], table.key_of(hand)))
    await bus.close()


async def test_a_message_that_was_stored_unconfirmed_is_known_after_jetstream_has_forgotten_its_id(box):
    append = box.frames.append

    async def unanswered(subject, data, headers):
        await append(subject, data, headers)
        raise UnavailableError("no answer")

    box.frames.append = unanswered
    with pytest.raises(UnavailableError):
        await box.put(0)
    box.frames.append = lambda subject, data, headers: append(subject, data, {})
    assert [await box.put(1), await box.put(0)] == [True, False]
    assert list(box.inbox.waiting) == [1, 2]


async def test_an_append_that_lands_late_is_not_passed_over(box):
    append, delayed = box.frames.append, []

    async def slow(*message):
        delayed.append(message)
        if len(delayed) == 1:
            raise UnavailableError("no answer")
        return [await append(*each) for each in delayed][-1]

    box.frames.append = slow
    with pytest.raises(UnavailableError):
        await box.put(0)
    assert await box.put(1)
    assert list(box.inbox.waiting) == [1, 2]


async def test_a_full_inbox_takes_more_once_some_are_handled(box, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_WAITING", 2)
    assert await box.put(0) and await box.put(1)
    with pytest.raises(UnavailableError, match="too many messages waiting"):
        await box.put(2)
    box.inbox.acknowledge(1)
    assert await box.put(2)
    assert list(box.inbox.waiting) == [2, 3]
