"""The limit on an atespace's requests. Each process keeps its own buckets."""

import time
from collections.abc import Iterable

from prometheus_client import Counter

from roost_domain.errors import RateLimitedError
from roost_domain.token_bucket import TokenBucket
from roost_platform.quotas.ceilings import Ceilings

_REFUSED = Counter("roost_rate_limited_requests", "Requests refused for an atespace's quota.", ["atespace"])


class Rates:
    def __init__(self, ceilings: Ceilings) -> None:
        self._ceilings = ceilings
        self._buckets: dict[str, tuple[tuple[float, int], TokenBucket]] = {}

    def count(self, atespaces: Iterable[str]) -> None:
        """One authorised request, against each of these. One that is refused counts against none."""
        buckets, now = [], time.monotonic()
        for atespace in atespaces:
            rate = self._ceilings.of(atespace).rate
            if rate is None:
                self._buckets.pop(atespace, None)
                continue
            known = self._buckets.get(atespace)
            _, bucket = self._buckets[atespace] = known if known and known[0] == rate else (rate, TokenBucket(*rate))
            if wait := bucket.wait(now):
                _REFUSED.labels(atespace).inc()
                raise RateLimitedError(
                    f"atespace {atespace} is over its quota of {rate[0]:g} requests a second; "
                    "slow down, or ask an admin to raise the quota",
                    retry_after=wait,
                )
            buckets.append(bucket)
        for bucket in buckets:
            bucket.take(now)
