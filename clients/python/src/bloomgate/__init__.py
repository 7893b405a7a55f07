"""Rate limiters and filters of the Bloomgate Redis module. `bloomgate.asyncio` has the same API."""

from ._sync import BloomFilter, CuckooFilter, RateLimiter, ShardedBloomFilter
from ._types import ErrorMode, Item, Limit, RateLimitExceeded, RateLimitResult, Reservation, Target

__all__ = [
    "BloomFilter",
    "CuckooFilter",
    "ErrorMode",
    "Item",
    "Limit",
    "RateLimitExceeded",
    "RateLimitResult",
    "RateLimiter",
    "Reservation",
    "ShardedBloomFilter",
    "Target",
]
