"""Writes batches of items to a filter.

A first pass validates the input and counts its lines, before any write. A new filter is built under
temporary keys and published by one command: RENAME, or SET of the manifest if it is sharded.
"""

import math
import secrets
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import redis
from redis.crc import key_slot

from .._connect import create_client
from .._filters import build_bulk_command
from .._requests import REDIS_ERRORS, Args, check_reply
from .._sharded_filter import ShardManifest
from .._sync_transport import Client
from .reader import ItemBatch, count_lines, split_items

DEFAULT_ERROR_RATE = 0.01
# The TTL in seconds of the temporary keys, which deletes them after a crash.
TEMPORARY_TTL = 3600
TTL_RENEWAL_INTERVAL = 60


@dataclass(frozen=True)
class FilterKeys:
    """A filter in `key`, or with a `manifest`, in the shards of `key`."""

    key: bytes
    manifest: ShardManifest | None = None

    def list_keys(self) -> list[bytes]:
        if not (manifest := self.manifest):
            return [self.key]
        return [manifest.get_shard_key(self.key, index) for index in range(manifest.shard_count)]

    def build_adds(self, batch: ItemBatch) -> Iterator[Args]:
        if isinstance(batch, str) and not self.manifest:
            # The final newline keeps the data from being equal to an option's name.
            yield "BF.BULKADD", self.key, "LINES", "NOCREATE", "COUNT", batch + "\n"
            return
        items = list(map(str.encode, split_items(batch)))
        shards = {self.key: items}
        if self.manifest:
            partition = self.manifest.partition(self.key, items)
            shards = {key: [items[i] for i in indexes] for key, indexes in partition.items()}
        for key, shard_items in shards.items():
            if shard_items:
                yield build_bulk_command("BF.BULKADD", key, shard_items, "NOCREATE", "COUNT").args


def _execute_all(client: Client, commands: Iterable[Args]) -> list[Any]:
    pipeline = client.pipeline(transaction=False)
    for args in commands:
        pipeline.execute_command(*args)
    # With raise_on_error, the message would quote the command's data.
    return list(map(check_reply, pipeline.execute(raise_on_error=False)))


def _find_filter(client: Client, key: bytes) -> FilterKeys | None:
    match client.type(key):
        case b"none":
            return None
        case b"string":
            return FilterKeys(key, ShardManifest.parse(key, client.get(key)))  # type: ignore[arg-type]
        case _:
            return FilterKeys(key)


def _get_stats(client: Client, keys: FilterKeys) -> dict[bytes, Any]:
    """BF.STATS of the filter, or of its first existing shard. It rejects any other data type."""
    for key in keys.list_keys():
        if client.exists(key):
            stats = client.execute_command("BF.STATS", key)
            return stats if isinstance(stats, dict) else dict(zip(*[iter(stats)] * 2, strict=True))
    return {}


def _create_missing_keys(
    client: Client, keys: FilterKeys, error_rate: float, line_count: int
) -> None:
    # The capacity is only a hint for an elastic filter, so duplicate lines take no memory.
    options = (error_rate, line_count // len(keys.list_keys()) + 1, "LAYOUT", "elastic")
    missing_keys = [key for key in keys.list_keys() if not client.exists(key)]
    _execute_all(client, (("BF.RESERVE", key, *options) for key in missing_keys))


def _add_batches(client: Client, keys: FilterKeys, batches: Iterable[ItemBatch]) -> Iterator[int]:
    """Yield the number of new items in each batch. The next batch is read during each call."""
    with ThreadPoolExecutor(1) as executor:
        calls = (executor.submit(_execute_all, client, list(keys.build_adds(b))) for b in batches)
        previous_call = next(calls, None)
        while previous_call:
            call = next(calls, None)
            yield sum(previous_call.result())
            previous_call = call


def load_filter(
    url: str,
    key: bytes,
    read_input: Callable[[str], Iterable[ItemBatch]],
    error_rate: float | None,
    shard_count: int | None,
    replace: bool,
) -> int:
    """Return the number of items that were new."""
    client = create_client(url)
    existing = _find_filter(client, key)
    stats = _get_stats(client, existing) if existing else {}
    existing_rate = float(stats.get(b"error-rate", error_rate or DEFAULT_ERROR_RATE))
    existing_shard_count = existing.manifest.shard_count if existing and existing.manifest else None
    if existing and not replace:
        if error_rate and not math.isclose(error_rate, existing_rate):
            raise ValueError(
                f"the filter has error rate {existing_rate}; changing it needs --replace"
            )
        if shard_count and shard_count != existing_shard_count:
            found = f"has {existing_shard_count} shards" if existing.manifest else "is not sharded"
            raise ValueError(f"the filter {found}; changing that needs --replace")
    elif stats.get(b"window-ms"):
        raise ValueError(f"--replace would remove the filter's window of {stats[b'window-ms']} ms")

    line_count = sum(map(count_lines, read_input("Checking")))
    batches = read_input("Loading")
    if existing and not replace:
        _create_missing_keys(client, existing, existing_rate, line_count)
        return _extend_filter(client, existing, batches)

    token = secrets.token_hex(4).encode()
    if shard_count := shard_count or existing_shard_count:
        staging = FilterKeys(key, ShardManifest(shard_count, token))
    else:
        # In a cluster, RENAME requires both keys in one slot.
        names = (b"%s:loading:%s:%d" % (key, token, suffix) for suffix in count())
        is_cluster = isinstance(client, redis.RedisCluster)
        staging = FilterKeys(
            next(n for n in names if not is_cluster or key_slot(n) == key_slot(key))
        )
    try:
        _create_missing_keys(client, staging, error_rate or existing_rate, line_count)
        new_count = _fill_staging_keys(client, staging, batches)
        _ignore_signals()
        replaced = _find_filter(client, key)
        _publish_filter(client, key, staging, replace)
    except BaseException:
        _ignore_signals()
        _delete_unpublished_keys(url, key, staging)
        raise
    if replaced and replaced.manifest:
        _execute_all(client, (("UNLINK", shard_key) for shard_key in replaced.list_keys()))
    return new_count


def _fill_staging_keys(client: Client, staging: FilterKeys, batches: Iterable[ItemBatch]) -> int:
    expire_commands = [("EXPIRE", key, TEMPORARY_TTL) for key in staging.list_keys()]
    _execute_all(client, expire_commands)
    new_count, renewal_time = 0, time.monotonic()
    for batch_count in _add_batches(client, staging, batches):
        new_count += batch_count
        if time.monotonic() - renewal_time > TTL_RENEWAL_INTERVAL:
            _execute_all(client, expire_commands)
            renewal_time = time.monotonic()
    if new_count == 0:
        raise ValueError("the input has no items")
    return new_count


def _publish_filter(client: Client, key: bytes, staging: FilterKeys, replace: bool) -> None:
    if not all(_execute_all(client, (("PERSIST", name) for name in staging.list_keys()))):
        raise ValueError("a temporary key was evicted or deleted during the load")
    if staging.manifest:
        is_published = client.set(key, staging.manifest.encode(), nx=not replace)
    else:
        is_published = (client.rename if replace else client.renamenx)(staging.key, key)
    if not is_published:
        raise ValueError("another client created the key during the load; run it again")


def _delete_unpublished_keys(url: str, key: bytes, staging: FilterKeys) -> None:
    # An interrupted connection may have an unread reply. Without a server, the TTL applies.
    with suppress(*REDIS_ERRORS):
        client = create_client(url)
        # If only the reply of SET was lost, the shards are in use.
        is_published = False
        with suppress(ValueError):
            is_published = _find_filter(client, key) == staging
        if not is_published:
            _execute_all(client, (("UNLINK", name) for name in staging.list_keys()))


def _extend_filter(client: Client, existing: FilterKeys, batches: Iterable[ItemBatch]) -> int:
    try:
        return sum(_add_batches(client, existing, batches))
    except (KeyboardInterrupt, *REDIS_ERRORS) as error:
        raise ValueError(
            f"{str(error) or 'interrupted'}. The filter has all its old items and some of the new "
            "ones; loading the file again adds the rest"
        ) from error


def _ignore_signals() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
