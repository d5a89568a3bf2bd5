from tests.support.demos import run_demo


def test_the_relay_demo_passes_its_checks_through_a_review_and_a_crash_of_the_node():
    printed = run_demo("tracking.demo")
    assert "in order, each once" in printed
    assert printed.endswith("Every check passed.\n")
