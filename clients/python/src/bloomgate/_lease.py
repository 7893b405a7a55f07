"""One call with an id on one or more keys: its admission, renewal and settlement."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from redis.crc import key_slot
from redis.exceptions import OutOfMemoryError, ResponseError

from ._batch import generate_id
from ._requests import (
    REDIS_ERRORS,
    Args,
    BlockingCommand,
    Command,
    Operation,
    Sleep,
    format_duration,
    is_unavailable,
)
from ._types import ErrorMode, Key, RateLimitResult

logger = logging.getLogger("bloomgate")
RENEWALS_PER_LEASE = 3
RECONNECT_DELAY = 0.05
# The delay after which the server has seen that an abandoned RL.ACQUIRE disconnected.
DISCONNECT_DELAY = 1.0


class KeyLimit(NamedTuple):
    """A validated `Limit`. `name` is the key as the caller gave it."""

    name: Key
    key: bytes
    rules: tuple[bytes, ...]
    cost: int
    is_cost_fixed: bool


SlotGroup = Sequence[KeyLimit]


@dataclass(frozen=True)
class LeaseSettings:
    on_error: ErrorMode
    duration: float
    is_cluster: bool
    spawn: Callable[[Operation[None]], object]
    """Runs an operation in the background."""

    def handle_error(self, error: Exception, key: Key) -> RateLimitResult:
        """Return the decision of `on_error`, or raise `error`."""
        if self.on_error == "raise" or not is_unavailable(error):
            raise error
        return RateLimitResult(self.on_error == "allow", 0, 0, 0, key, error)


def parse_info(info: Sequence[int], key: Key) -> RateLimitResult:
    allowed, remaining, retry_ms, refill_ms, _receipt = info
    retry_after = math.inf if retry_ms < 0 else retry_ms / 1000
    return RateLimitResult(allowed != 0, remaining, retry_after, refill_ms / 1000, key)


def _select_result(results: Sequence[RateLimitResult]) -> RateLimitResult:
    """The longest denial, or else a failure, or else the result with the least remaining."""
    return min(results, key=lambda r: (r.allowed, -r.retry_after, not r.error, r.remaining))


class Lease:
    def __init__(self, settings: LeaseSettings, estimate: int) -> None:
        self._settings = settings
        self._estimate = estimate
        self._id = generate_id()
        self._id_args = ("ID", self._id, "LEASE", format_duration(settings.duration), "WITHINFO")
        self._charged_groups: list[SlotGroup] = []

    def acquire(self, limits: Sequence[KeyLimit], timeout: float) -> Operation[RateLimitResult]:
        """Charge all `limits` or none. Adjacent limits in one slot are charged atomically."""
        results = []
        is_cluster = self._settings.is_cluster
        try:
            for _, members in groupby(limits, lambda limit: is_cluster and key_slot(limit.key)):
                results.append((yield from self._charge_group(list(members), timeout)))
                if not results[-1].allowed:
                    yield from self._release(self._charged_groups, 0)
                    break
        except BaseException:
            if self._charged_groups:
                self._settings.spawn(self._release(self._charged_groups, 0))
            raise
        return _select_result(results)

    def renew_until(self, stop_event: threading.Event | asyncio.Event) -> Operation[None]:
        while not (yield Sleep(self._settings.duration / RENEWALS_PER_LEASE, stop_event)):
            for group in self._charged_groups:
                try:
                    if not (result := (yield from self._decide(group))):
                        logger.warning("the lease on %r expired and was not renewed", result.key)
                except REDIS_ERRORS as error:
                    logger.warning("renewing the lease on %r failed: %s", group[0].name, error)

    def settle(self, cost: int, has_failed: bool) -> Operation[None]:
        """Free the slots, and make `cost` the charge of each limit without a fixed cost.

        If the call `has_failed`, the estimate is the minimum, and no error replaces its exception.
        """
        errors = []
        if has_failed:
            cost = max(cost, self._estimate)
        for group in self._charged_groups:
            try:
                yield from self._settle_group(group, cost)
            except REDIS_ERRORS as error:
                logger.warning("settling %r at cost %d failed: %s", group[0].name, cost, error)
                errors.append((error, group[0].name))
        if errors and not has_failed:
            self._settings.handle_error(*errors[0])

    def close(self) -> Operation[None]:
        """Free the slots, and leave the charges."""
        try:
            yield from self._release(self._charged_groups, "-")
        except asyncio.CancelledError:
            self._settings.spawn(self._release(self._charged_groups, "-"))
            raise

    def _charge_group(self, group: SlotGroup, timeout: float) -> Operation[RateLimitResult]:
        try:
            result = yield from (self._wait(group[0], timeout) if timeout else self._decide(group))
        except BaseException as error:
            if timeout or not isinstance(error, ResponseError):
                # The server may have admitted the call. If it runs regardless, its charge stands.
                will_run = self._settings.on_error == "allow" and is_unavailable(error)
                self._settings.spawn(self._abandon(group, "-" if will_run else 0, timeout > 0))
            if not isinstance(error, Exception):
                raise
            return self._settings.handle_error(error, group[0].name)
        if result.allowed:
            self._charged_groups.append(group)
        return result

    def _decide(self, group: SlotGroup) -> Operation[RateLimitResult]:
        first = group[0]
        if len(group) == 1:
            args: Args = ("RL.ALLOW", first.key, *first.rules, "COST", first.cost, *self._id_args)
            return parse_info((yield Command(first.key, args)), first.name)
        all_args: list[Any] = ["RL.ALLOWALL", len(group), *(limit.key for limit in group)]
        for limit in group:
            all_args += ["FOR", *limit.rules, "COST", limit.cost]
        allowed, _retry_ms, infos = yield Command(first.key, [*all_args, *self._id_args])
        result = _select_result(list(map(parse_info, infos, (limit.name for limit in group))))
        result.allowed = allowed != 0
        return result

    def _wait(self, limit: KeyLimit, timeout: float) -> Operation[RateLimitResult]:
        deadline = time.monotonic() + timeout
        while (remaining_time := deadline - time.monotonic()) > 0:
            options = ("TIMEOUT", format_duration(remaining_time), "COST", limit.cost)
            args: Args = ("RL.ACQUIRE", limit.key, *limit.rules, *options, *self._id_args)
            try:
                info = yield BlockingCommand(limit.key, args, remaining_time)
                return parse_info(info, limit.name)
            except REDIS_ERRORS as error:
                if not is_unavailable(error) or isinstance(error, OutOfMemoryError):
                    raise
            # A write that changes nothing: the client finds the key's primary, or raises.
            yield Command(limit.key, ("RL.SETTLE", limit.key, generate_id()))
            yield Sleep(RECONNECT_DELAY)
        return (yield from self._decide([limit]))

    def _build_settlement(self, group: SlotGroup, costs: Sequence[int | str]) -> Command:
        keys = [limit.key for limit in group]
        return Command(keys[0], ("RL.SETTLEALL", len(keys), *keys, self._id, *costs))

    def _settle_group(self, group: SlotGroup, cost: int) -> Operation[None]:
        costs: list[int | str] = [
            "-" if limit.is_cost_fixed or limit.cost == cost else cost for limit in group
        ]
        command = self._build_settlement(group, costs)
        exceeded = [not limit.is_cost_fixed and cost > limit.cost for limit in group]
        if not any(exceeded):
            yield command
            return
        # A reply of 0 means that the server lost the id only if the command was not resent.
        try:
            settled_flags = yield command._replace(can_resend=False)
        except REDIS_ERRORS:
            yield command
            return
        for limit, is_exceeded, is_settled in zip(group, exceeded, settled_flags, strict=True):
            if is_exceeded and not is_settled:
                logger.warning("%r lost the reservation; charging the excess cost", limit.name)
                options = ("COST", cost - limit.cost, "FORCE", *self._id_args)
                yield Command(limit.key, ("RL.ALLOW", limit.key, *limit.rules, *options))
                yield self._build_settlement([limit], ["-"])

    def _release(self, groups: Sequence[SlotGroup], cost: int | str) -> Operation[None]:
        for group in groups:
            try:
                yield self._build_settlement(group, [cost] * len(group))
            except REDIS_ERRORS as error:
                logger.warning("releasing the charge on %r failed: %s", group[0].name, error)

    def _abandon(self, group: SlotGroup, cost: int | str, was_blocking: bool) -> Operation[None]:
        yield from self._release([group], cost)
        if was_blocking:
            # RL.ACQUIRE used another connection, so the first settlement may have overtaken it.
            yield Sleep(DISCONNECT_DELAY)
            yield from self._release([group], cost)
