"""The asyncio API. Its classes behave as those of `bloomgate`, on a `redis.asyncio` client."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Unpack

from ._async_transport import AsyncTransport, Client, start_task
from ._filters import CuckooFilterOperations, FilterOperations
from ._lease import Lease
from ._limiter import LimiterOperations, validate_duration
from ._sharded_filter import ShardedFilterOperations
from ._types import (
    FilterOptions,
    Item,
    Key,
    Limit,
    LimiterOptions,
    RateLimitExceeded,
    RateLimitResult,
    Reservation,
    Target,
)

__all__ = [
    "BloomFilter",
    "CuckooFilter",
    "Limit",
    "RateLimitExceeded",
    "RateLimitResult",
    "RateLimiter",
    "Reservation",
    "ShardedBloomFilter",
]


class RateLimiter:
    """See `bloomgate.RateLimiter`."""

    def __init__(
        self, client: Client, *, command_timeout: float = 5, **options: Unpack[LimiterOptions]
    ) -> None:
        transport = AsyncTransport(client, validate_duration("command_timeout", command_timeout))
        self._transport = transport
        self._operations = LimiterOperations(transport.is_cluster, transport.spawn, **options)

    async def allow(self, target: Target, cost: int = 1) -> RateLimitResult:
        """Charge `cost` if it fits every rule."""
        return await self._transport.run(self._operations.allow(target, cost))

    async def peek(self, target: Key | Limit, cost: int = 1) -> RateLimitResult:
        """Return what `allow` would decide, without charging."""
        return await self._transport.run(self._operations.peek(target, cost))

    async def reset(self, key: Key) -> None:
        """Delete the usage and any lockout of `key`."""
        await self._transport.run(self._operations.reset(key))

    @asynccontextmanager
    async def reserve(
        self, target: Target, cost: int = 1, *, timeout: float = 0
    ) -> AsyncIterator[Reservation]:
        """See `bloomgate.RateLimiter.reserve`. Cancellation at any point frees the slot."""
        operation = self._operations.reserve(target, cost, timeout)
        reservation, lease = await self._transport.run(operation)
        async with self._hold_lease(lease, reservation):
            yield reservation

    @asynccontextmanager
    async def _hold_lease(self, lease: Lease, reservation: Reservation) -> AsyncIterator[None]:
        stop_event, has_failed = asyncio.Event(), True
        renewal = self._transport.spawn(lease.renew_until(stop_event))

        async def settle() -> None:
            # A renewal that arrived after the settlement would be a new charge.
            await asyncio.wait([renewal])
            await self._transport.run(lease.settle(reservation.cost, has_failed))

        try:
            yield
            has_failed = False
        finally:
            stop_event.set()
            await asyncio.shield(start_task(settle()))


class _Filter:
    def __init__(self, client: Client, operations: FilterOperations) -> None:
        self._transport = AsyncTransport(client)
        self._operations = operations

    async def add(self, item: Item) -> bool:
        """Add `item`, and return whether it was new. After an exception it may have been added."""
        return (await self.add_many([item]))[0]

    async def add_many(self, items: Iterable[Item]) -> list[bool]:
        """`add` for each item, in bulk."""
        return await self._transport.run(self._operations.add_many(items))

    async def contains(self, item: Item) -> bool:
        """False is certain. True is wrong at the filter's error rate."""
        return (await self.contains_many([item]))[0]

    async def contains_many(self, items: Iterable[Item]) -> list[bool]:
        """`contains` for each item, in bulk."""
        return await self._transport.run(self._operations.contains_many(items))


class BloomFilter(_Filter):
    """See `bloomgate.BloomFilter`."""

    def __init__(self, client: Client, key: Key, **options: Unpack[FilterOptions]) -> None:
        super().__init__(client, FilterOperations(key, **options))


class CuckooFilter(_Filter):
    """See `bloomgate.CuckooFilter`."""

    _operations: CuckooFilterOperations

    def __init__(self, client: Client, key: Key, **options: Unpack[FilterOptions]) -> None:
        super().__init__(client, CuckooFilterOperations(key, **options))

    async def delete(self, item: Item) -> bool:
        """Delete `item`. Unless its `add` returned True, this can delete another item."""
        return await self._transport.run(self._operations.delete(item))


class ShardedBloomFilter(_Filter):
    """See `bloomgate.ShardedBloomFilter`."""

    def __init__(
        self,
        client: Client,
        key: Key,
        shard_count: int | None = None,
        **options: Unpack[FilterOptions],
    ) -> None:
        super().__init__(client, ShardedFilterOperations(key, shard_count, **options))
