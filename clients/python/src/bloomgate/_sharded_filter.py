"""The operations of a filter in many keys, in the format of the Node package."""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ._filters import (
    FilterOperations,
    FlagsByKey,
    ItemsByKey,
    build_bulk_command,
    decode_flags,
    encode_items,
)
from ._requests import Command, Operation, Pipeline, check_reply
from ._types import Item, Key

MAX_SHARD_COUNT = 16_384


class ShardManifest(NamedTuple):
    """The value of a sharded filter's key, `<shard_count>:<version>`.

    An item belongs to the shard `crc32(item) % shard_count`, whose key is
    `<key>:<shard_count>:<version>:<index>`. `bloomgate load --replace` changes the version.
    """

    shard_count: int
    version: bytes = b"0"

    @classmethod
    def parse(cls, key: bytes, value: bytes) -> Self:
        count, _, version = value.partition(b":")
        if not (count.isdigit() and version and 1 <= int(count) <= MAX_SHARD_COUNT):
            raise ValueError(f"{key!r} holds a string that is not a sharded filter's manifest")
        return cls(int(count), version)

    def encode(self) -> bytes:
        return b"%d:%s" % self

    def get_shard_key(self, key: bytes, shard_index: int) -> bytes:
        return b"%s:%s:%d" % (key, self.encode(), shard_index)

    def partition(self, key: bytes, items: Sequence[bytes]) -> dict[bytes, list[int]]:
        """Return the indexes of `items` by shard key."""
        indexes_by_shard = defaultdict(list)
        shard_count = self.shard_count
        for index, checksum in enumerate(map(zlib.crc32, items)):
            indexes_by_shard[checksum % shard_count].append(index)
        return {self.get_shard_key(key, shard): found for shard, found in indexes_by_shard.items()}


class ShardedFilterOperations(FilterOperations):
    """A filter in many keys. A missing shard may have been replaced, so it reloads the manifest."""

    def __init__(self, key: Key, shard_count: int | None, **options: Any) -> None:
        if shard_count is not None and shard_count not in range(1, MAX_SHARD_COUNT + 1):
            raise ValueError(f"shard_count must be from 1 to {MAX_SHARD_COUNT}, got {shard_count}")
        if options.get("capacity") is not None:
            if shard_count is None:
                raise ValueError("capacity requires shard_count")
            # Shard sizes vary. With a margin of four standard deviations, few exceed it.
            mean_size = options["capacity"] / shard_count
            options["capacity"] = math.ceil(mean_size + 4 * math.sqrt(mean_size))
        super().__init__(key, **options)
        self._shard_count = shard_count
        self._manifest: ShardManifest | None = None

    def _load_manifest(self, can_create: bool) -> Operation[ShardManifest]:
        key = self._key
        [value] = yield from _execute_commands(("GET", key))
        if value is None:
            self._manifest = None
            if self._shard_count is None:
                raise ValueError(f"the filter {key!r} does not exist, and shard_count is not given")
            manifest = ShardManifest(self._shard_count)
            if not can_create:
                return manifest
            yield from _execute_commands(("SETNX", key, manifest.encode()))
            return (yield from self._load_manifest(can_create))
        manifest = ShardManifest.parse(key, value)
        if self._manifest is None and self._shard_count not in (None, manifest.shard_count):
            raise ValueError(
                f"the filter {key!r} has {manifest.shard_count} shards, "
                f"but shard_count is {self._shard_count}"
            )
        self._manifest = manifest
        return manifest

    def _query_batch(self, items: list[Item]) -> Operation[list[bool]]:
        return self._execute_on_shards(encode_items(items), is_add=False)

    def _add_batch(self, items: list[Item]) -> Operation[list[bool]]:
        return self._execute_on_shards(encode_items(items), is_add=True)

    def _execute_on_shards(self, items: Sequence[bytes], is_add: bool) -> Operation[list[bool]]:
        manifest = self._manifest or (yield from self._load_manifest(is_add))
        shards = manifest.partition(self._key, items)
        batches = {key: [items[index] for index in indexes] for key, indexes in shards.items()}
        shard_flags = yield from (self._add_to_existing if is_add else _query_existing)(batches)
        missing = {key: batch for key, batch in batches.items() if key not in shard_flags}
        if missing and (yield from self._load_manifest(is_add)) != manifest:
            return (yield from self._execute_on_shards(items, is_add))
        if missing and is_add:
            shard_flags |= yield from self._create_and_add(missing)
            # A shard that was created after a replacement would hide it from this object.
            if (yield from self._load_manifest(is_add)) != manifest:
                yield from _execute_commands(*(("UNLINK", key) for key in missing))
                return (yield from self._execute_on_shards(items, is_add))
        flags = [False] * len(items)
        for key, batch_flags in shard_flags.items():
            for index, flag in zip(shards[key], batch_flags, strict=True):
                flags[index] = flag
        return flags


def _execute_commands(*commands: Sequence[Any]) -> Operation[list[Any]]:
    """Execute idempotent commands whose first argument is their key, and raise an error reply."""
    return list(map(check_reply, (yield Pipeline([Command(args[1], args) for args in commands]))))


def _query_existing(batches: ItemsByKey) -> Operation[FlagsByKey]:
    """The result omits the missing keys."""
    lookups = [build_bulk_command("BF.BULKEXISTS", key, batches[key]).args for key in batches]
    replies = yield from _execute_commands(*lookups, *(("EXISTS", key) for key in batches))
    return {
        key: decode_flags(bitmap, len(batches[key]))
        for key, bitmap, key_count in zip(batches, replies, replies[len(batches) :], strict=False)
        if key_count
    }
