"""The arguments and results of the public API."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypedDict

Key = str | bytes
Item = str | bytes
ErrorMode = Literal["raise", "allow", "deny"]
MAX_COST = 2**53


class LimiterOptions(TypedDict, total=False):
    """The options of `RateLimiter`."""

    rules: str
    """Rules in the syntax of RL.ALLOW, such as "1s 10 MONTH 5000 TZ Asia/Tokyo"."""
    policy: str
    """A policy of the server's definitions file, instead of `rules`."""
    on_error: ErrorMode
    """The outcome while the server is unavailable or out of memory. The default is "raise"."""
    lease: float
    """Seconds until a crashed process loses its reservation's slot. The default is 60."""


class FilterOptions(TypedDict, total=False):
    """The options with which an add creates a missing filter."""

    error_rate: float
    capacity: int
    window: str
    """A duration such as "30d", after which an item expires."""
    ttl: int
    """The key's TTL in seconds."""
    options: str
    """Further options of BF.INSERT or CF.INSERTNX, such as "NORENEW"."""


@dataclass(frozen=True, slots=True)
class Limit:
    """A key with its own rules or policy. Without either, it has those of the `RateLimiter`."""

    key: Key
    rules: str | None = None
    _: KW_ONLY
    policy: str | None = None
    cost: int | None = None
    """A fixed cost, such as 1 for a request count. By default the cost is that of the call."""


Target = Key | Limit | Sequence[Key | Limit]


@dataclass(slots=True)
class RateLimitResult:
    """A decision. It is truthy if the call is allowed."""

    allowed: bool
    remaining: int
    retry_after: float
    """Seconds until the same call passes: 0 if allowed, infinite if the cost exceeds a limit."""
    refill_after: float
    """Seconds until `remaining` next rises, or 0."""
    key: Key
    """The key that denied the call, or else the one with the least `remaining`."""
    error: Exception | None = None
    """The failure, if `on_error` made the decision instead of the server."""

    def __bool__(self) -> bool:
        return self.allowed

    def to_headers(self) -> dict[str, str]:
        """The HTTP headers `RateLimit` and, after a denial, `Retry-After`. Times round up."""
        if self.error:
            return {}
        headers = {"RateLimit": f'"default";r={self.remaining};t={math.ceil(self.refill_after)}'}
        if 0 < self.retry_after < math.inf:
            headers["Retry-After"] = str(math.ceil(self.retry_after))
        return headers


class RateLimitExceeded(Exception):
    """`reserve` was denied."""

    def __init__(self, result: RateLimitResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        if result.error:
            return f"denied by on_error for {result.key!r}: {result.error}"
        if result.retry_after == math.inf:
            return f"the cost exceeds a limit of {result.key!r}"
        return f"rate limit of {result.key!r} exceeded: retry after {result.retry_after} s"


class Reservation:
    """An admitted call. Set `cost` to its actual cost before the block exits."""

    def __init__(self, result: RateLimitResult, cost: int) -> None:
        self.result = result
        self._cost = cost

    @property
    def cost(self) -> int:
        return self._cost

    @cost.setter
    def cost(self, cost: int) -> None:
        self._cost = validate_cost(cost)


def validate_cost(cost: int) -> int:
    if type(cost) is not int or not 0 <= cost <= MAX_COST:
        raise ValueError(f"cost must be an int from 0 to 2**53, got {cost!r}")
    return cost


def encode_string(value: str | bytes) -> bytes:
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes):
        return value
    raise TypeError(f"a key or item must be str or bytes, got {type(value).__name__}")
