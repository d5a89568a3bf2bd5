"""The event log on a real NATS. Each Repository has its own cache, and so stands for another process."""

import asyncio
from contextlib import aclosing
from dataclasses import replace

import pytest

from roost_domain.errors import ConflictError, InvalidError, NotFoundError, RoostError
from roost_domain.events import Event
from roost_platform.background import persistently
from roost_platform.commits import Commit, open_log
from roost_platform.repository import SAVE_STATE_EVERY, Cause, Head, Repository
from tests.platform.ledger import KEY, LEDGER, USER, Entered, Opened, close, create, enter, evolve, fill

pytestmark = pytest.mark.timeout(60)


async def entries(log, aggregate=LEDGER):
    """As a process that has just started sees them."""
    return (await Repository(log, aggregate).load(KEY)).state.entries


async def test_concurrent_writers_never_lose_or_double_a_commit(log, nats_url, connect):
    await fill(Repository(log, LEDGER), 0)
    processes = [Repository(await open_log(await connect(nats_url)), LEDGER) for _ in range(3)]
    acknowledged = []

    async def write(writer):
        for value in range(writer * 100, writer * 100 + 12):
            acknowledged.append((await processes[writer % 3].execute(KEY, enter(value), USER)).head.state.entries)
            assert acknowledged[-1][-1] == value

    await asyncio.gather(*map(write, range(6)))
    final = await entries(log)
    assert sorted(acknowledged, key=len) == [final[:size] for size in range(1, 73)]
    assert len(set(final)) == 72


async def test_a_name_has_one_owner_at_a_time_and_can_be_used_again(log):
    processes = [Repository(log, LEDGER) for _ in range(5)]
    subjects = set()
    for turn in range(3):
        results = await asyncio.gather(*(each.execute(KEY, create, USER) for each in processes), return_exceptions=True)
        (won,) = [each for each in results if not isinstance(each, ConflictError)]
        subjects.add(won.head.subject)
        await processes[turn].execute(KEY, enter(turn), USER)
        assert await entries(log) == [turn]
        await processes[-1].execute(KEY, close, USER)
        assert (await Repository(log, LEDGER).load(KEY)).state is None
    assert len(subjects) == 3


async def test_a_stale_cache_decides_nothing(log):
    stale, other = Repository(log, LEDGER), Repository(log, LEDGER)
    await fill(stale, 1)
    await other.execute(KEY, close, USER)
    with pytest.raises(NotFoundError):
        await stale.execute(KEY, enter(9), USER)

    await fill(other, 0)
    assert (await stale.execute(KEY, enter(7), USER)).head.state.entries == [7]

    await stale.execute(KEY, close, USER)
    await fill(other, 0)
    assert (await stale.execute(KEY, close, USER)).facts


async def test_a_command_that_changes_nothing_stores_nothing(log):
    repository = Repository(log, LEDGER)
    await fill(repository, 1)
    assert (await repository.execute(KEY, enter(), USER)).facts == ()
    assert await log.last_sequence() == 2


@pytest.mark.parametrize("name", ["*", ">", "a.b", "a b", "a\r\nPUB x 0", ""])
async def test_a_key_cannot_widen_its_subject(log, name):
    with pytest.raises(InvalidError):
        await Repository(log, LEDGER).execute(("team", name), create, USER)


async def test_a_commit_too_large_for_nats_is_refused_whole(log):
    repository = Repository(log, LEDGER)
    await fill(repository, 1)
    with pytest.raises(RoostError, match="max_payload"):
        await repository.execute(KEY, lambda *_: [Entered(value=10**4000)] * 300, USER)
    assert (await repository.load(KEY)).state.entries == [0]


async def test_a_lost_acknowledgement_is_a_success_even_if_others_have_written_since(flaky_nats, connect):
    log = await open_log(await connect(flaky_nats.url))
    await fill(Repository(log, LEDGER), 0)
    unacknowledged = []
    # A change, and then a creation, whose subject is new.
    for key, command in ((KEY, enter(1)), (("team", "other"), create)):
        lost = flaky_nats.lose_next_acknowledgement()
        unacknowledged.append(asyncio.create_task(Repository(log, LEDGER).execute(key, command, USER)))
        await lost
        await Repository(log, LEDGER).execute(key, enter(2), USER)

    changed, created = await asyncio.gather(*unacknowledged)
    assert (changed.head.state.entries, changed.head.sequence, created.facts) == ([1], 2, [Opened()])
    assert await entries(log) == [1, 2]
    assert await log.last_sequence() == 5


async def test_writers_and_followers_carry_on_after_nats_is_killed(flaky_nats, connect):
    log = await open_log(await connect(flaky_nats.url))
    repository = Repository(log, LEDGER)
    await fill(repository, 1)
    async with aclosing(Repository(log, LEDGER).follow(KEY, await repository.load(KEY))) as heads:
        await repository.execute(KEY, enter(1), USER)
        assert (await anext(heads)).state.entries == [0, 1]
        flaky_nats.kill()
        while log.bus.nats.is_connected:
            await asyncio.sleep(0.01)
        following = asyncio.ensure_future(anext(heads))
        writing = asyncio.create_task(repository.execute(KEY, enter(2), USER))
        await asyncio.to_thread(flaky_nats.start)
        assert (await writing).head.state.entries == (await following).state.entries == [0, 1, 2]
    assert await persistently(lambda: entries(log)) == [0, 1, 2]


async def test_a_load_reads_only_the_tail_at_any_length(log):
    repository = Repository(log, LEDGER)
    await fill(repository, 0)
    for value in range(3 * SAVE_STATE_EVERY):
        written = (await repository.execute(KEY, enter(value), USER)).head
        before = log.bus.nats.stats["in_msgs"]
        repository = Repository(log, LEDGER)
        loaded = await repository.load(KEY)
        assert log.bus.nats.stats["in_msgs"] - before <= SAVE_STATE_EVERY + 2
        assert (loaded.state.entries, loaded.sequence) == (list(range(value + 1)), written.sequence)


@pytest.mark.parametrize("count", [SAVE_STATE_EVERY, 300], ids=["ends on a saved state", "takes several reads"])
async def test_a_new_state_version_replays_from_the_first_event(log, count):
    def negating(state, fact, event):
        return evolve(state, Entered(value=-fact.value) if isinstance(fact, Entered) else fact, event)

    await fill(Repository(log, LEDGER), count)
    newer = replace(LEDGER, state_version=2, evolve=negating)
    assert await entries(log, newer) == [-value for value in range(count)]

    upgraded = Repository(log, newer)
    for value in range(count, count + SAVE_STATE_EVERY):
        await upgraded.execute(KEY, enter(value), USER)
    assert await entries(log) == list(range(count + SAVE_STATE_EVERY))


async def test_a_process_that_is_behind_reads_only_what_it_lacks(log):
    behind, other = Repository(log, LEDGER), Repository(log, LEDGER)
    await fill(behind, 10)
    for value in (10, 11, 12):
        await other.execute(KEY, enter(value), USER)
    before = log.bus.nats.stats["in_msgs"]
    assert (await behind.load(KEY)).state.entries == list(range(13))
    assert log.bus.nats.stats["in_msgs"] - before == 5  # The last, the three, and the batch's end.


@pytest.mark.parametrize(("value", "reads"), [(1, 1), (10**4000, 6)], ids=["small", "too large to save"])
async def test_an_aggregate_at_rest_loads_in_one_read(log, monkeypatch, value, reads):
    repository = Repository(log, LEDGER)
    await fill(repository, 0)
    await repository.execute(KEY, enter(value, value), USER)
    await repository.execute(KEY, enter(value), USER)
    monkeypatch.setattr(Entered, "comes_to_rest", True)
    await repository.execute(KEY, enter(2), USER)
    before = log.bus.nats.stats["in_msgs"]
    assert await entries(log) == [value] * 3 + [2]
    assert log.bus.nats.stats["in_msgs"] - before == reads


async def test_a_log_that_has_lost_its_beginning_says_so(log):
    repository = Repository(log, LEDGER)
    await fill(repository, 3)
    await log.purge(repository.cached(KEY).subject, before=2)
    with pytest.raises(RoostError, match="lost the beginning"):
        await entries(log)


async def test_a_process_that_is_behind_does_not_fold_over_a_purge(log):
    behind, other = Repository(log, LEDGER), Repository(log, LEDGER)
    await fill(behind, 3)
    heads = [(await other.execute(KEY, enter(value), USER)).head for value in (3, 4, 5)]
    await log.purge(heads[1].subject, before=heads[1].sequence)
    with pytest.raises(RoostError, match="lost the beginning"):
        await behind.load(KEY)


async def test_an_event_from_a_newer_release_is_not_passed_over(log):
    await fill(Repository(log, LEDGER), 1)
    with pytest.raises(ValueError, match="newer Roost"):
        await entries(log, replace(LEDGER, facts=[Opened]))


async def test_events_name_their_causes_and_are_announced_on_their_session(log):
    heard = await log.bus.nats.subscribe("roost.session.*")
    await fill(Repository(log, LEDGER), 0)
    await Repository(log, LEDGER).execute(KEY, enter(1, 2), Cause.service("worker"))
    await Repository(log, LEDGER).execute(KEY, close, USER)
    await fill(Repository(log, LEDGER), 0)

    messages = await log.read("roost.log.>", 0)
    stored = [event for each in messages for event in Commit.model_validate_json(each.data).events]
    opened, first, second, closed, reopened = stored
    assert [each.causality_id for each in stored] == ["", opened.span_id, first.span_id, "", ""]
    assert (opened.principal, second.principal) == ("tester", "roost:worker")
    assert opened.session_id == second.session_id == closed.session_id != reopened.session_id
    assert len({each.span_id for each in stored}) == len({each.id for each in stored}) == 5
    for event in stored:
        message = await heard.next_msg(10)
        assert (message.subject, Event.model_validate_json(message.data)) == (
            f"roost.session.{event.session_id}",
            event,
        )


async def test_a_follower_sees_every_commit_of_one_incarnation_in_order(log):
    writer = Repository(log, LEDGER)
    await fill(writer, 0)
    start = await writer.load(KEY)

    async def follow():
        return [head.state and head.state.entries async for head in Repository(log, LEDGER).follow(KEY, start)]

    live = asyncio.create_task(follow())
    await fill(writer, 2, ("team", "other"))
    for value in range(SAVE_STATE_EVERY + 2):
        await writer.execute(KEY, enter(value), USER)
    await writer.execute(KEY, close, USER)
    await fill(writer, 2)
    expected = [*(list(range(size + 1)) for size in range(SAVE_STATE_EVERY + 2)), None]
    assert await live == await follow() == expected
    assert [head async for head in writer.follow(KEY, Head())] == []


async def test_a_commit_nudges_those_who_wait_for_its_aggregate(log):
    repository = Repository(log, LEDGER)
    async with repository.changes(("team", "other")) as other, repository.changes(KEY) as changed:
        await fill(repository, 0)
        assert await changed.wait(10)
        assert not await other.wait(0)


@pytest.mark.parametrize("heard_the_end", [False, True])
async def test_a_cache_forgets_a_purged_incarnation_though_an_older_one_is_kept(log, heard_the_end):
    stale, other = Repository(log, LEDGER), Repository(log, LEDGER)
    await fill(other, 0)
    kept = (await other.execute(KEY, close, USER)).head
    await fill(stale, 1)
    purged = (await (stale if heard_the_end else other).execute(KEY, close, USER)).head
    await log.purge(purged.subject)
    head = await stale.load(KEY)
    assert (head.state, head.sequence) == (None, kept.sequence)
    await fill(stale, 2)
    assert await entries(log) == [0, 1]
