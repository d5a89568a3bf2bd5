import re

from examples.density_load import miscounted, most_slots_held
from tests.support.demos import run_demo


def test_a_repeated_or_skipped_count_is_noticed():
    wrong = {"repeated": [1, 2, 2], "skipped": [1, 3], "reset": [1, 2, 1]}
    assert miscounted({"overlapping": [2, 1, 3], **wrong}) == wrong


def test_slots_are_counted_from_a_start_until_the_sandbox_is_gone():
    story = "a:Started b:Started a:Checkpointed c:Started a:Released b:Lost a:Started c:Frozen d:Started c:Released"
    events = [(actor, f"Actor{kind}") for actor, kind in (step.split(":") for step in story.split())]
    assert (most_slots_held(events[:8]), most_slots_held(events)) == (2, 3)


def test_twelve_counters_share_eight_slots_through_a_drain():
    printed = run_demo("demo_density", "--actors", 12, "--requests", 24, "--clients", 6)
    rounds = [tuple(map(int, found)) for found in re.findall(r"(\d+) requests in .* (\d+) wakes", printed)]
    assert [requests for requests, _ in rounds] == [12, 24, 24]
    assert all(wakes for _, wakes in rounds)
    assert "worker-0 holds nothing" in printed
