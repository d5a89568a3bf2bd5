"""What a router remembers of where an actor runs."""

from collections import OrderedDict
from types import SimpleNamespace

from roost_domain.errors import UnavailableError
from roost_platform.tasks.reach import Reach, _Guess
from roost_platform.tasks.tunnel import Target

KEY = "default", "agent"


class WithoutNats(Reach):
    def __init__(self, dials):
        self._settings = SimpleNamespace(wake_timeout_seconds=30)
        self._guesses = OrderedDict({KEY: _Guess("id", "its worker", was_awake=True)})
        self.dials = dials

    async def _find(self, *_):
        raise UnavailableError("NATS is not connected")

    async def _try(self, task_id, placed, target):
        return self.dials.pop(0)


async def test_one_failed_dial_does_not_lose_a_running_task_while_nats_is_away():
    reach = WithoutNats([None, "a tunnel", "another"])
    assert [await reach.open(KEY, Target(port=8080), "operator") for _ in range(2)] == ["a tunnel", "another"]
