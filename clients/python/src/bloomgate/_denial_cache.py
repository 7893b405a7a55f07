"""The local cache of denials."""

import time
from dataclasses import replace

from ._requests import Charge
from ._types import RateLimitResult

MAX_CACHED_DENIALS = 10_000
MAX_DENIAL_CACHE_TIME = 1.0


class DenialCache:
    """Each denial until its retry time, for at most MAX_DENIAL_CACHE_TIME."""

    def __init__(self) -> None:
        # The values are the denial, the time of its reply, and the entry's expiry time.
        self._entries: dict[Charge, tuple[RateLimitResult, float, float]] = {}

    def get(self, charge: Charge, now: float) -> RateLimitResult | None:
        if (entry := self._entries.get(charge)) is None or now >= entry[2]:
            return None
        denial, age = entry[0], max(now - entry[1], 0)
        refill_after = max(denial.refill_after - age, 0)
        return replace(denial, retry_after=denial.retry_after - age, refill_after=refill_after)

    def add(self, charge: Charge, denial: RateLimitResult, send_time: float) -> None:
        if len(self._entries) >= MAX_CACHED_DENIALS:
            self.clear()
        # The server decided after `send_time`, so the entry never outlives the retry time.
        expiry_time = send_time + min(denial.retry_after, MAX_DENIAL_CACHE_TIME)
        self._entries[charge] = replace(denial), time.monotonic(), expiry_time

    def clear(self) -> None:
        self._entries.clear()
