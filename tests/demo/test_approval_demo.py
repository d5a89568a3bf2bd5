from tests.support.demos import run_demo


def test_the_approval_demo_passes_its_checks_through_a_crash_of_the_worker_and_the_service():
    printed = run_demo("approval.demo")
    assert "ok  the agent woke, and published the draft that was only in its memory" in printed
    assert printed.endswith("Every check passed.\n")
