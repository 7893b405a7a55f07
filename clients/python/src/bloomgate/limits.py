"""Storages for `limits`, and so for Flask-Limiter and slowapi. Importing this registers them.

Limiter(..., storage_uri="bloomgate+redis://127.0.0.1:6379", strategy="moving-window")
"""

import math
import re
import time
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

import limits.aio.storage
import limits.storage
import redis
import redis.asyncio
from limits.errors import ConfigurationError

from . import Limit, RateLimiter, RateLimitResult
from ._requests import REDIS_ERRORS
from .asyncio import RateLimiter as AsyncRateLimiter

_SCHEMES = ["redis", "rediss", "unix", "redis+cluster", "rediss+cluster"]
# A framework reads the window right after a denial, to compute Retry-After.
_DENIAL_LIFETIME = 5.0
_MAX_DENIALS = 10_000


class _Denial(NamedTuple):
    key: str
    cost: int
    expiry_time: float


_context_denial: ContextVar[_Denial | None] = ContextVar("bloomgate_denial", default=None)


def _create_client(library: Any, uri: str, options: dict[str, Any]) -> Any:
    scheme, separator, address = uri.partition("://")
    scheme = scheme.removeprefix("async+").removeprefix("bloomgate+")
    client_class = library.RedisCluster if scheme.endswith("+cluster") else library.Redis
    return client_class.from_url(scheme.removesuffix("+cluster") + separator + address, **options)


class _MovingWindow:
    """Converts between the calls of `limits` and those of `RateLimiter`."""

    def __init__(self, key_prefix: str) -> None:
        self.key_prefix = key_prefix
        # `limits` starts its keys with LIMITER, so `reset` leaves other keys under the prefix.
        self.key_pattern = re.sub(r"[][*?\\]", r"\\\g<0>", key_prefix) + "LIMITER/*"
        self._denials: dict[str, _Denial] = {}

    def build_limit(self, key: str, limit: int, expiry: int) -> Limit:
        return Limit(self.key_prefix + key, f"{expiry}s {limit}")

    def record_result(self, key: str, cost: int, result: RateLimitResult) -> bool:
        if result.allowed:
            _context_denial.set(None)
            return True
        if len(self._denials) >= _MAX_DENIALS:
            self._denials.clear()
        self._denials[key] = denial = _Denial(key, cost, time.monotonic() + _DENIAL_LIFETIME)
        _context_denial.set(denial)
        return False

    def get_denied_cost(self, key: str) -> int:
        """The cost of this context's denial, or else of the last one: slowapi changes threads."""
        for denial in (_context_denial.get(), self._denials.get(key)):
            if denial and denial.key == key and time.monotonic() < denial.expiry_time:
                return denial.cost
        return 1

    def to_window(self, result: RateLimitResult, limit: int, expiry: int) -> tuple[float, int]:
        """The window's start time and usage. The frameworks' reset time is its start + `expiry`."""
        if 0 < result.retry_after < math.inf:
            # The frameworks truncate Retry-After, so round it up first.
            reset_after: float = math.ceil(result.retry_after)
        else:
            reset_after = result.refill_after or expiry
        return time.time() + reset_after - expiry, limit - result.remaining


def _reject_fixed_window(*_args: Any, **_options: Any) -> NoReturn:
    raise ConfigurationError('Bloomgate supports only strategy="moving-window"')


class BloomgateStorage(limits.storage.Storage, limits.storage.MovingWindowSupport):
    """`client` replaces the address in `uri`. Otherwise `options` go to redis-py."""

    STORAGE_SCHEME = [f"bloomgate+{scheme}" for scheme in _SCHEMES]  # noqa: RUF012

    def __init__(
        self,
        uri: str,
        wrap_exceptions: bool = False,
        key_prefix: str = "rl:",
        client: redis.Redis | redis.RedisCluster | None = None,
        command_timeout: float = 5,
        **options: Any,
    ) -> None:
        super().__init__(uri, wrap_exceptions)
        self.client = client or _create_client(redis, uri, options)
        self._limiter = RateLimiter(self.client, command_timeout=command_timeout)
        self._window = _MovingWindow(key_prefix)

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return REDIS_ERRORS

    def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        result = self._limiter.allow(self._window.build_limit(key, limit, expiry), amount)
        return self._window.record_result(key, amount, result)

    def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        cost = self._window.get_denied_cost(key)
        result = self._limiter.peek(self._window.build_limit(key, limit, expiry), cost)
        return self._window.to_window(result, limit, expiry)

    def clear(self, key: str) -> None:
        self._limiter.reset(self._window.key_prefix + key)

    def reset(self) -> int:
        keys = set(self.client.scan_iter(self._window.key_pattern, count=1000))
        for key in keys:
            self._limiter.reset(key)
        return len(keys)

    def check(self) -> bool:
        try:
            return bool(self.client.ping())
        except REDIS_ERRORS:
            return False

    incr = get = get_expiry = _reject_fixed_window


class AsyncBloomgateStorage(limits.aio.storage.Storage, limits.aio.storage.MovingWindowSupport):
    """`BloomgateStorage` for `limits.aio`."""

    STORAGE_SCHEME = [f"async+bloomgate+{scheme}" for scheme in _SCHEMES]  # noqa: RUF012

    def __init__(
        self,
        uri: str,
        wrap_exceptions: bool = False,
        key_prefix: str = "rl:",
        client: redis.asyncio.Redis | redis.asyncio.RedisCluster | None = None,
        command_timeout: float = 5,
        **options: Any,
    ) -> None:
        super().__init__(uri, wrap_exceptions)
        self.client = client or _create_client(redis.asyncio, uri, options)
        self._limiter = AsyncRateLimiter(self.client, command_timeout=command_timeout)
        self._window = _MovingWindow(key_prefix)

    @property
    def base_exceptions(self) -> tuple[type[Exception], ...]:
        return REDIS_ERRORS

    async def acquire_entry(self, key: str, limit: int, expiry: int, amount: int = 1) -> bool:
        result = await self._limiter.allow(self._window.build_limit(key, limit, expiry), amount)
        return self._window.record_result(key, amount, result)

    async def get_moving_window(self, key: str, limit: int, expiry: int) -> tuple[float, int]:
        cost = self._window.get_denied_cost(key)
        result = await self._limiter.peek(self._window.build_limit(key, limit, expiry), cost)
        return self._window.to_window(result, limit, expiry)

    async def clear(self, key: str) -> None:
        await self._limiter.reset(self._window.key_prefix + key)

    async def reset(self) -> int:
        keys = {key async for key in self.client.scan_iter(self._window.key_pattern, count=1000)}
        for key in keys:
            await self._limiter.reset(key)
        return len(keys)

    async def check(self) -> bool:
        try:
            return bool(await self.client.ping())
        except REDIS_ERRORS:
            return False

    incr = get = get_expiry = _reject_fixed_window
