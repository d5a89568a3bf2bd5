"""The wanted size of a pool, and the workers that a stack starts and stops for it."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost_cli.operator.layout import MAX_WORKERS
from roost_cli.operator.supervisor.staffing import Moves, Pool, Seen, follow, hold_at
from roost_domain.manifests import ManifestError, parse_manifest
from roost_domain.pools.resource import WorkerPoolSpec
from roost_domain.pools.sizing import Load, Stabiliser, share_out, within_bounds
from roost_domain.tasks.facts import Holder
from roost_domain.tasks.placement import WorkerReport

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
GPU = {"gpu": "yes"}
labels = st.dictionaries(st.sampled_from("ab"), st.sampled_from("xy"))
sizes = st.lists(st.integers(0, 10), min_size=3, max_size=3).map(sorted)
rosters = st.dictionaries(st.integers(0, MAX_WORKERS - 1), labels)
pool_lists = st.lists(
    st.builds(lambda own, size: Pool(own, least=size[0], wanted=size[1], most=size[2]), labels, sizes),
    min_size=1,
    max_size=4,
    unique_by=lambda pool: frozenset(pool.labels.items()),
)


def worker(labels=None, slots=4, used=0, frozen=0):
    holder = Holder(name="w", session="s", address="a", ip="127.0.0.1")
    room = {"room": slots - used, "free_millicores": 0, "free_memory": 0}
    return WorkerReport(
        holder=holder, serial=1, cpu="", labels=labels or {}, slots=slots, used=used, frozen=frozen, **room
    )


def carry_out(roster, moves):
    return {index: own for index, own in roster.items() if index not in moves.surplus} | moves.start


@seeded
@given(st.integers(2, 16), st.integers(0, 2), st.integers(0, 300), st.integers(50, 100))
def test_the_size_is_the_least_that_meets_the_target(slots, used, waiting, percent):
    needed = Load(8, [worker(slots=slots, used=used)], waiting).workers_needed(percent / 100)
    each = slots * Fraction(percent, 100)
    assert (needed - 1) * each < used + waiting <= needed * each


def test_frozen_and_leaving_actors_are_no_load_and_one_actor_never_needs_two_workers():
    assert Load(8, [worker(used=4, frozen=4)]).workers_needed(0.8) == 0
    assert Load(8, [worker(used=4)]).workers_needed(0.8) == 2
    assert Load(8, [worker(used=4).model_copy(update={"draining": True})]).workers_needed(0.8) == 0
    assert Load(8, [worker(slots=1, used=1)]).workers_needed(0.5) == 1
    assert Load(10, waiting=21).workers_needed(0.7) == 3


@seeded
@given(st.lists(labels, max_size=4), st.lists(labels, max_size=5), st.lists(labels, max_size=20))
def test_nothing_counts_twice_and_no_actor_that_a_pool_suits_is_missed(of_pools, of_workers, waiting):
    pools, workers = [WorkerPoolSpec(worker_labels=each) for each in of_pools], list(map(worker, of_workers))
    loads = share_out(pools, workers, waiting, 4)
    belong = [each for each in workers if any(own.items() <= each.labels.items() for own in of_pools)]
    assert sorted(id(each) for load in loads for each in load.members) == sorted(map(id, belong))
    suited = [each for each in waiting if any(each.items() <= own.items() for own in of_pools)]
    assert len(suited) <= sum(load.waiting for load in loads) <= len(waiting)


def test_waiting_actors_go_to_the_plainest_pool_until_it_is_full():
    pools = [WorkerPoolSpec(worker_labels=GPU, max_workers=2), WorkerPoolSpec(max_workers=1)]
    for waiting, shares in ([{}] * 3, [0, 3]), ([{}] * 6, [2, 4]), ([GPU, {}, {"gpu": "no"}], [1, 1]):
        assert [load.waiting for load in share_out(pools, [], waiting, 4)] == shares


@seeded
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 9)), max_size=30), st.integers(0, 9), sizes)
def test_a_pool_has_the_most_that_it_needed_within_the_window(steps, running, bounds):
    pool = WorkerPoolSpec(min_workers=bounds[0], max_workers=bounds[2] + 1)
    stabiliser, now, history = Stabiliser(60, 0), 0, [(0, running)]
    for pause, needed in steps:
        now += pause
        history.append((now, needed))
        size = stabiliser.size(needed, running, now)
        assert size == max(then_needed for then, then_needed in history if then > now - 60)
        assert within_bounds(pool, size) == sorted([pool.min_workers, size, pool.max_workers])[1]


@seeded
@given(pool_lists, rosters)
def test_a_stack_reaches_what_its_pools_want_within_its_ports_and_then_rests(pools, roster):
    for _ in range(2):  # A port may have to be freed first.
        moves = follow(pools, roster, {}, set())
        assert not moves.start.keys() & roster.keys()
        roster = carry_out(roster, moves)
    assert follow(pools, roster, {}, set()) == Moves()
    assert len(roster) == min(sum(pool.wanted for pool in pools), MAX_WORKERS)
    for pool in pools:
        least = pool.least if sum(each.least for each in pools) <= MAX_WORKERS else 0
        assert least <= list(roster.values()).count(pool.labels) <= pool.wanted


@seeded
@given(st.integers(0, MAX_WORKERS), rosters)
def test_without_pools_a_stack_returns_to_its_first_workers(count, roster):
    for _ in range(2):
        roster = carry_out(roster, hold_at(count, roster))
    assert roster == {index: {} for index in range(count)}


def test_the_idlest_worker_goes_and_one_drained_by_hand_is_replaced_within_the_maximum():
    two = {0: {}, 1: {}}
    assert follow([Pool({}, 1, 3, 1)], two, {0: Seen(), 1: Seen(assigned=2)}, set()) == Moves(surplus={0})
    assert follow([Pool({}, 1, 3, 2)], two, {0: Seen(draining=True)}, set()) == Moves(start={2: {}})
    assert follow([Pool({}, 1, 2, 2)], two, {0: Seen(draining=True)}, set()) == Moves()
    assert follow([Pool({}, 1, 3, 2)], two, {0: Seen(draining=True)}, leaving={0}) == Moves()


def parse_spec(spec):
    return parse_manifest(f"apiVersion: ax.io/v1alpha1\nkind: WorkerPool\nmetadata: {{name: p}}\nspec: {spec}")[0].spec


@pytest.mark.parametrize("written", ["0.75", "75", "75%"])
def test_a_target_is_a_fraction_or_a_percentage(written):
    assert parse_spec(f"{{targetUtilization: {written}}}").target_utilization == 0.75


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("{minWorkers: 3, maxWorkers: 2}", "minWorkers is above maxWorkers"),
        ("{minWorkers: -1}", "minWorkers"),
        ("{workerLabels: {a b: c}}", "not a valid label key"),
        *((f"{{targetUtilization: {bad}}}", "like 0.8 or 80%") for bad in ("0", "1.5", "101", "nan", "high")),
    ],
)
def test_a_bad_pool_is_refused_with_its_cause(spec, cause):
    with pytest.raises(ManifestError, match=cause):
        parse_spec(spec)
