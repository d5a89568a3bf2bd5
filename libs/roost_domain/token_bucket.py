"""A rate with a burst. Times are seconds on any one clock."""

import math


class TokenBucket:
    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._slack = (burst - 1) * self._interval
        self._full_at = -math.inf

    def wait(self, now: float) -> float:
        """How long until there is a token."""
        return max(self._full_at - self._slack - now, 0)

    def take(self, now: float) -> float:
        """Returns how long to wait before using it."""
        delay = self.wait(now)
        self._full_at = max(self._full_at, now) + self._interval
        return delay
