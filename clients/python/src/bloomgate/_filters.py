"""The operations of filters in one key."""

import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, filterfalse, product
from typing import Any

from redis import ResponseError

from ._requests import Command, Operation, Pipeline, check_reply
from ._types import Item, Key, encode_string

# The server does nothing else during a call, so longer lists are split.
MAX_ITEMS_PER_CALL = 10_000
_FLAGS_BY_BYTE = list(product((False, True), repeat=8))

ItemsByKey = Mapping[bytes, Sequence[Item]]
FlagsByKey = dict[bytes, list[bool]]


def encode_items(items: Sequence[Any]) -> Sequence[bytes]:
    """`encode_string` for each item, without a Python call for each if all have one type."""
    item_types = set(map(type, items))
    if item_types == {bytes}:
        return items
    return list(map(str.encode if item_types == {str} else encode_string, items))


def _validate_items(items: Sequence[Any]) -> None:
    """Raise what `encode_items` would, without copying ASCII strings."""
    with suppress(TypeError):
        items = list(filterfalse(str.isascii, items))
    encode_items(items)


def _join_items(items: Sequence[Any]) -> tuple[bytes, bytes]:
    """Return the `lengths` and `data` arguments of a bulk call."""
    try:
        text = "".join(items)
    except TypeError:
        text = None
    if text is not None and text.isascii():
        # Each length in characters is also the length in bytes.
        data = text.encode()
    else:
        items = encode_items(items)
        data = b"".join(items)
    return struct.pack(f"<{len(items)}I", *map(len, items)), data


def build_bulk_command(name: str, key: bytes, items: Sequence[Item], *options: str) -> Command:
    lengths, data = _join_items(items)
    # A resent add would report its own items as already present.
    can_resend = name.endswith("EXISTS")
    return Command(key, (name, key, "LENGTHS", lengths, *options, data), can_resend)


def _build_bulk_adds(batches: ItemsByKey) -> list[Command]:
    return [build_bulk_command("BF.BULKADD", key, batches[key], "NOCREATE") for key in batches]


def decode_flags(reply: Any, count: int) -> list[bool]:
    return list(chain.from_iterable(map(_FLAGS_BY_BYTE.__getitem__, check_reply(reply))))[:count]


def _is_not_found(reply: Any) -> bool:
    return isinstance(reply, ResponseError) and str(reply).lower() == "not found"


def _decode_insert_flags(reply: Any, key: bytes) -> list[bool]:
    if -1 in map(check_reply, check_reply(reply)):
        raise ResponseError(f"the filter {key!r} is full")
    return list(map(bool, reply))


def _collect_items(items: Iterable[Item]) -> list[Item]:
    if isinstance(items, (str, bytes)):
        raise TypeError(f"items must be a collection of items, got one {type(items).__name__}")
    return list(items)


def _process_batches(
    items: list[Item], process: Callable[[list[Item]], Operation[list[bool]]]
) -> Operation[list[bool]]:
    flags = []
    for start in range(0, len(items), MAX_ITEMS_PER_CALL):
        flags += yield from process(items[start : start + MAX_ITEMS_PER_CALL])
    return flags


class FilterOperations:
    """A BF filter in one key."""

    _lookup_command = "BF.BULKEXISTS"

    def __init__(
        self,
        key: Key,
        *,
        error_rate: float | None = None,
        capacity: int | None = None,
        window: str | None = None,
        ttl: int | None = None,
        options: str = "",
    ) -> None:
        self._key = encode_string(key)
        named_options = {"ERROR": error_rate, "CAPACITY": capacity, "WINDOW": window, "EX": ttl}
        self._create_args: list[str | float] = [*options.split()]
        for name, value in named_options.items():
            if value is not None:
                self._create_args += [name, value]
        self._is_window_checked = window is None

    def add_many(self, items: Iterable[Item]) -> Operation[list[bool]]:
        items = _collect_items(items)
        if len(items) > MAX_ITEMS_PER_CALL:
            # An invalid item in a later batch must raise before the first write.
            _validate_items(items[MAX_ITEMS_PER_CALL:])
        return _process_batches(items, self._add_batch)

    def contains_many(self, items: Iterable[Item]) -> Operation[list[bool]]:
        return _process_batches(_collect_items(items), self._query_batch)

    def _query_batch(self, items: list[Item]) -> Operation[list[bool]]:
        [reply] = yield Pipeline([build_bulk_command(self._lookup_command, self._key, items)])
        return decode_flags(reply, len(items))

    def _add_batch(self, items: list[Item]) -> Operation[list[bool]]:
        # A bulk call takes no creation options, and does not compare the filter's window.
        if not self._create_args:
            [reply] = yield Pipeline([build_bulk_command("BF.BULKADD", self._key, items)])
            return decode_flags(reply, len(items))
        batches = {self._key: items}
        flags = (yield from self._add_to_existing(batches)) or (
            yield from self._create_and_add(batches)
        )
        return flags[self._key]

    def _add_to_existing(self, batches: ItemsByKey) -> Operation[FlagsByKey]:
        """The result omits the missing keys, and all keys if no add has compared the window yet."""
        if not self._is_window_checked:
            return {}
        replies = yield Pipeline(_build_bulk_adds(batches))
        return {
            key: decode_flags(reply, len(items))
            for (key, items), reply in zip(batches.items(), replies, strict=True)
            if not _is_not_found(reply)
        }

    def _create_and_add(self, batches: ItemsByKey) -> Operation[FlagsByKey]:
        """Add each key's first item with the creation options, and the others in bulk."""
        inserts = [self._build_insert("BF.INSERT", key, batches[key][:1]) for key in batches]
        bulk_adds = _build_bulk_adds({key: batches[key][1:] for key in batches if batches[key][1:]})
        replies = yield Pipeline(inserts)
        flags = dict(zip(batches, map(_decode_insert_flags, replies, batches), strict=True))
        self._is_window_checked = True
        if bulk_adds:
            for (key, *_), reply in zip(bulk_adds, (yield Pipeline(bulk_adds)), strict=True):
                flags[key] += decode_flags(reply, len(batches[key]) - 1)
        return flags

    def _build_insert(self, name: str, key: bytes, items: Sequence[Item]) -> Command:
        args = (name, key, *self._create_args, "ITEMS", *encode_items(items))
        return Command(key, args, can_resend=False)


class CuckooFilterOperations(FilterOperations):
    _lookup_command = "CF.BULKEXISTS"

    def delete(self, item: Item) -> Operation[bool]:
        args = ("CF.DEL", self._key, encode_string(item))
        [reply] = yield Pipeline([Command(self._key, args, can_resend=False)])
        return not _is_not_found(reply) and bool(check_reply(reply))

    def _add_batch(self, items: list[Item]) -> Operation[list[bool]]:
        # CF.BULKADD would add a second copy of a present item, which one delete would not remove.
        [reply] = yield Pipeline([self._build_insert("CF.INSERTNX", self._key, items)])
        return _decode_insert_flags(reply, self._key)
