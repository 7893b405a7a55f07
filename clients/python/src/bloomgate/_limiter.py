"""The operations of `RateLimiter`. The server makes every decision."""

import math
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import cast, get_args

from redis import ResponseError

from ._denial_cache import DenialCache
from ._lease import KeyLimit, Lease, LeaseSettings, parse_info
from ._requests import (
    REDIS_ERRORS,
    Charge,
    Command,
    Operation,
    is_split_by_migration,
    is_unavailable,
)
from ._types import (
    ErrorMode,
    Key,
    Limit,
    RateLimitExceeded,
    RateLimitResult,
    Reservation,
    Target,
    encode_string,
    validate_cost,
)

# How long RL.MALLOW is skipped for rules that it rejected. A reload can change a policy.
CONCURRENT_RULE_CACHE_TIME = 10.0
MAX_UNBATCHED_RULES = 10_000
CONCURRENT_RULE_ERROR = "RL.MALLOW takes no CONCURRENT rule"


@lru_cache(maxsize=1024)
def _encode_rules(rules: str | None, policy: str | None) -> tuple[bytes, ...]:
    if rules is not None and policy is not None:
        raise ValueError(f"give rules or policy, not both: got {rules!r} and {policy!r}")
    if policy is not None:
        return b"POLICY", policy.encode()
    if rules and "FORCE" in rules.upper().split():
        raise ValueError(f"rules must not contain FORCE, got {rules!r}")
    return tuple((rules or "").encode().split())


def validate_duration(name: str, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} must be a positive, finite number of seconds, got {seconds!r}")
    return seconds


class LimiterOperations:
    def __init__(
        self,
        is_cluster: bool,
        spawn: Callable[[Operation[None]], object],
        *,
        rules: str | None = None,
        policy: str | None = None,
        on_error: ErrorMode = "raise",
        lease: float = 60,
    ) -> None:
        if on_error not in get_args(ErrorMode):
            raise ValueError(f"on_error must be one of {get_args(ErrorMode)}, got {on_error!r}")
        self._rules = _encode_rules(rules, policy)
        self._settings = LeaseSettings(
            on_error, validate_duration("lease", lease), is_cluster, spawn
        )
        self._denials = DenialCache()
        self._unbatched_until: dict[tuple[bytes, ...], float] = {}

    def allow(self, target: Target, cost: int) -> Operation[RateLimitResult]:
        result, lease = yield from self.admit(target, cost)
        if lease:
            yield from lease.close()
        return result

    def admit(self, target: Target, cost: int) -> Operation[tuple[RateLimitResult, Lease | None]]:
        """Charge a final `cost`. The caller must settle the lease, if there is one."""
        limits = self._resolve_target(target, cost)
        name, key, rules, limit_cost, _ = limits[0]
        now = time.monotonic()
        if len(limits) == 1 and self._unbatched_until.get(rules, now) <= now:
            charge = Charge(key, rules, limit_cost)
            if (result := self._denials.get(charge, now)) is not None:
                return result, None
            try:
                result = parse_info((yield charge), name)
            except REDIS_ERRORS as error:
                is_rejected = isinstance(error, ResponseError) and not is_unavailable(error)
                if not (is_rejected or is_split_by_migration(error)):
                    return self._settings.handle_error(error, name), None
                # The batch changed nothing. Its error may be another call's, so decide alone.
                if CONCURRENT_RULE_ERROR in str(error):
                    if len(self._unbatched_until) >= MAX_UNBATCHED_RULES:
                        self._unbatched_until.clear()
                    self._unbatched_until[rules] = now + CONCURRENT_RULE_CACHE_TIME
            else:
                if not result.allowed:
                    self._denials.add(charge, result, now)
                return result, None
        lease = Lease(self._settings, cost)
        result = yield from lease.acquire(limits, 0)
        return result, lease if result.allowed else None

    def reserve(
        self, target: Target, cost: int, timeout: float
    ) -> Operation[tuple[Reservation, Lease]]:
        limits = self._resolve_target(target, cost)
        if timeout != 0:
            validate_duration("timeout", timeout)
            if len(limits) > 1:
                raise ValueError(f"timeout requires a single limit, got {len(limits)}")
        lease = Lease(self._settings, cost)
        if not (result := (yield from lease.acquire(limits, timeout))):
            raise RateLimitExceeded(result)
        return Reservation(result, cost), lease

    def peek(self, target: Key | Limit, cost: int) -> Operation[RateLimitResult]:
        name, key, rules, cost, _ = self._resolve_limit(target, validate_cost(cost))
        try:
            info = yield Command(key, ("RL.PEEK", key, *rules, "COST", cost, "WITHINFO"))
        except REDIS_ERRORS as error:
            return self._settings.handle_error(error, name)
        return parse_info(info, name)

    def reset(self, key: Key) -> Operation[None]:
        encoded_key = encode_string(key)
        yield Command(encoded_key, ("DEL", encoded_key))
        self._denials.clear()

    def _resolve_target(self, target: Target, cost: int) -> Sequence[KeyLimit]:
        validate_cost(cost)
        if isinstance(target, (str, bytes, Limit)):
            return [self._resolve_limit(target, cost)]
        if not isinstance(target, Sequence):
            raise TypeError(f"target must be a key, a Limit or a list, got {type(target).__name__}")
        members = cast(Sequence[Key | Limit], target)
        limits = [self._resolve_limit(limit, cost) for limit in members]
        if not limits or len({limit.key for limit in limits}) < len(limits):
            names = [limit.name for limit in limits]
            raise ValueError(f"limits must have at least one key, and no key twice, got {names}")
        return limits

    def _resolve_limit(self, limit: Key | Limit, cost: int) -> KeyLimit:
        name, rules, is_cost_fixed = limit, self._rules, False
        if isinstance(name, Limit):
            rules = _encode_rules(name.rules, name.policy) or rules
            if name.cost is not None:
                cost, is_cost_fixed = validate_cost(name.cost), True
            name = name.key
        if not rules:
            raise ValueError(f"{name!r} has no rules or policy, and neither has the RateLimiter")
        return KeyLimit(name, encode_string(name), rules, cost, is_cost_fixed)
