"""Combines concurrent requests into one pipeline."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import redis
import redis.asyncio
from redis.crc import key_slot
from redis.exceptions import SlotNotCoveredError

from ._requests import Charge, Command, format_duration

CLUSTER_CLIENTS = (redis.RedisCluster, redis.asyncio.RedisCluster)
MAX_KEYS_PER_COMMAND = 512
# A batch's id outlasts its last resend by this time, in which that reaches the server.
RESEND_MARGIN = 5.0


def generate_id() -> bytes:
    return os.urandom(16)


def get_queue_name(client: object, request: Charge | Command) -> Hashable:
    """Each cluster node has its own queues, so that a failed node delays no other."""
    can_resend = isinstance(request, Charge) or request.can_resend
    if not isinstance(client, CLUSTER_CLIENTS):
        return can_resend
    try:
        node = client.get_node_from_key(request.key)  # type: ignore[arg-type]
    except SlotNotCoveredError:
        node = None
    return can_resend, node and node.name


def create_timeout_error(timeout: float) -> redis.TimeoutError:
    return redis.TimeoutError(f"no reply within command_timeout of {timeout} s")


class Batch:
    """The `commands` for a list of requests, and the mapping of their replies back to it."""

    def __init__(
        self, requests: Sequence[Charge | Command], is_cluster: bool, max_resend_time: float
    ) -> None:
        """`max_resend_time` is the seconds for which the transport may resend `commands`."""
        self.commands: list[Command] = []
        self._request_count = len(requests)
        # For each command: the index of its request, or the indexes of its charges.
        self._request_indexes: list[int | list[int]] = []
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            if isinstance(request, Charge):
                groups[request.rules, is_cluster and key_slot(request.key)].append(index)
            else:
                self.commands.append(request)
                self._request_indexes.append(index)
        for group in groups.values():
            for start in range(0, len(group), MAX_KEYS_PER_COMMAND):
                indexes = group[start : start + MAX_KEYS_PER_COMMAND]
                charges = [requests[index] for index in indexes]
                self.commands.append(_build_mallow(charges, max_resend_time + RESEND_MARGIN))
                self._request_indexes.append(indexes)

    def split_replies(self, replies: Sequence[Any]) -> list[Any]:
        """Return one reply or error for each request."""
        results: list[Any] = [None] * self._request_count
        for indexes, reply in zip(self._request_indexes, replies, strict=True):
            if isinstance(indexes, int):
                results[indexes] = reply
                continue
            elements = [reply] * len(indexes) if isinstance(reply, Exception) else reply
            for index, element in zip(indexes, elements, strict=True):
                results[index] = element
        return results


def _build_mallow(charges: Sequence[Any], lease: float) -> Command:
    keys, (rules, *_), costs = zip(*charges, strict=True)
    # redis-py encodes bytes faster than any other type.
    cost_args = (b"COST", costs[0]) if len(set(costs)) == 1 else (b"COSTS", *costs)
    id_args = (b"ID", generate_id(), b"LEASE", format_duration(lease), b"KEEP", b"0", b"WITHINFO")
    return Command(keys[0], ("RL.MALLOW", b"%d" % len(keys), *keys, *rules, *cost_args, *id_args))
