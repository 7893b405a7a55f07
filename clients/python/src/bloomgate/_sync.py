"""The synchronous API. Its objects are thread-safe."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Unpack

from ._filters import CuckooFilterOperations, FilterOperations
from ._limiter import LimiterOperations, validate_duration
from ._sharded_filter import ShardedFilterOperations
from ._sync_transport import Client, SyncTransport
from ._types import (
    FilterOptions,
    Item,
    Key,
    Limit,
    LimiterOptions,
    RateLimitResult,
    Reservation,
    Target,
)


class RateLimiter:
    """Rate limits on `client`. Create one for each process, so that concurrent calls are batched.

    A `target` is a key, a `Limit`, or a list of limits from narrowest to widest, of which all
    are charged or none.
    """

    def __init__(
        self, client: Client, *, command_timeout: float = 5, **options: Unpack[LimiterOptions]
    ) -> None:
        """`command_timeout` is the seconds for one round trip, including `client`'s retries."""
        transport = SyncTransport(client, validate_duration("command_timeout", command_timeout))
        self._transport = transport
        self._operations = LimiterOperations(transport.is_cluster, transport.spawn, **options)

    def allow(self, target: Target, cost: int = 1) -> RateLimitResult:
        """Charge `cost` if it fits every rule."""
        return self._transport.run(self._operations.allow(target, cost))

    def peek(self, target: Key | Limit, cost: int = 1) -> RateLimitResult:
        """Return what `allow` would decide, without charging."""
        return self._transport.run(self._operations.peek(target, cost))

    def reset(self, key: Key) -> None:
        """Delete the usage and any lockout of `key`."""
        self._transport.run(self._operations.reset(key))

    @contextmanager
    def reserve(
        self, target: Target, cost: int = 1, *, timeout: float = 0
    ) -> Iterator[Reservation]:
        """Charge the estimate `cost` and hold a CONCURRENT slot until the block exits.

        Waits up to `timeout` seconds, and then raises `RateLimitExceeded`. On exit the charge
        becomes `reservation.cost`, but after an exception no less than the estimate.
        """
        reservation, lease = self._transport.run(self._operations.reserve(target, cost, timeout))
        stop_event, has_failed = threading.Event(), True
        renewal = self._transport.spawn(lease.renew_until(stop_event))
        try:
            yield reservation
            has_failed = False
        finally:
            stop_event.set()
            # A renewal that arrived after the settlement would be a new charge.
            renewal.join()
            self._transport.run(lease.settle(reservation.cost, has_failed))


class _Filter:
    def __init__(self, client: Client, operations: FilterOperations) -> None:
        self._transport = SyncTransport(client)
        self._operations = operations

    def add(self, item: Item) -> bool:
        """Add `item`, and return whether it was new. After an exception it may have been added."""
        return self.add_many([item])[0]

    def add_many(self, items: Iterable[Item]) -> list[bool]:
        """`add` for each item, in bulk."""
        return self._transport.run(self._operations.add_many(items))

    def contains(self, item: Item) -> bool:
        """False is certain. True is wrong at the filter's error rate."""
        return self.contains_many([item])[0]

    def contains_many(self, items: Iterable[Item]) -> list[bool]:
        """`contains` for each item, in bulk."""
        return self._transport.run(self._operations.contains_many(items))

    __contains__ = contains


class BloomFilter(_Filter):
    """The BF filter at `key`. The first add creates it with `options`."""

    def __init__(self, client: Client, key: Key, **options: Unpack[FilterOptions]) -> None:
        super().__init__(client, FilterOperations(key, **options))


class CuckooFilter(_Filter):
    """The CF filter at `key`, which can delete items. The first add creates it with `options`."""

    _operations: CuckooFilterOperations

    def __init__(self, client: Client, key: Key, **options: Unpack[FilterOptions]) -> None:
        super().__init__(client, CuckooFilterOperations(key, **options))

    def delete(self, item: Item) -> bool:
        """Delete `item`. Unless its `add` returned True, this can delete another item."""
        return self._transport.run(self._operations.delete(item))


class ShardedBloomFilter(_Filter):
    """One filter in `shard_count` keys. Without `shard_count`, the filter must exist."""

    def __init__(
        self,
        client: Client,
        key: Key,
        shard_count: int | None = None,
        **options: Unpack[FilterOptions],
    ) -> None:
        super().__init__(client, ShardedFilterOperations(key, shard_count, **options))
