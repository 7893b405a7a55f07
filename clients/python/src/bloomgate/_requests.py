"""The interface between the package's logic and its I/O.

The logic is written once, as operations: generators that yield a request and receive its reply, or
its error as an exception. The sync and the asyncio transport each execute the requests.
"""

import asyncio
import math
import threading
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from redis import exceptions
from redis.client import NEVER_DECODE

T = TypeVar("T")
Args = Sequence[bytes | str | int | float]
# The options of `execute_command` that override the client's `decode_responses`.
RAW_REPLY: dict[str, Any] = {NEVER_DECODE: True}


class Charge(NamedTuple):
    """One decision. Concurrent charges with equal `rules` share one RL.MALLOW."""

    key: bytes
    rules: tuple[bytes, ...]
    cost: int


class Command(NamedTuple):
    """A command that shares a pipeline with concurrent ones, under `command_timeout`."""

    key: bytes
    args: Args
    can_resend: bool = True


class Pipeline(NamedTuple):
    """Commands under the connection's own timeouts. Error replies are elements of the reply."""

    commands: Sequence[Command]


class BlockingCommand(NamedTuple):
    """A command that blocks for up to `timeout` seconds, on a dedicated connection."""

    key: bytes
    args: Args
    timeout: float


class Sleep(NamedTuple):
    """A delay. Its reply is True if `stop_event` ended it."""

    seconds: float
    stop_event: threading.Event | asyncio.Event | None = None


Request = Charge | Command | Pipeline | BlockingCommand | Sleep
Operation = Generator[Request, Any, T]

REDIS_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException)
_UNAVAILABLE_ERRORS = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.OutOfMemoryError,
    exceptions.ReadOnlyError,
    exceptions.TryAgainError,
    exceptions.AskError,
    exceptions.ClusterError,
    exceptions.SlotNotCoveredError,
    exceptions.RedisClusterUnreachableError,
)
# These subclasses of ConnectionError are configuration errors, which must not disable a limit.
_CONFIGURATION_ERRORS = (
    exceptions.AuthenticationError,
    exceptions.AuthorizationError,
    exceptions.MaxConnectionsError,
)
_UNAVAILABLE_CODES = ("BUSY ", "MISCONF ", "NOREPLICAS ", "UNBLOCKED ")


def is_unavailable(error: BaseException) -> bool:
    """Whether `error` means that the server is down, failing over or out of memory."""
    if isinstance(error, _UNAVAILABLE_ERRORS):
        return not isinstance(error, _CONFIGURATION_ERRORS)
    return isinstance(error, exceptions.ResponseError) and str(error).startswith(_UNAVAILABLE_CODES)


def is_split_by_migration(error: BaseException) -> bool:
    """Whether a slot migration has put the command's keys on two nodes."""
    # redis-py retries after TRYAGAIN, and then raises a ClusterError without that cause.
    return isinstance(error, exceptions.TryAgainError) or str(error).startswith("TTL exhausted")


def format_duration(seconds: float) -> bytes:
    return b"%dms" % math.ceil(seconds * 1000)


def check_reply(reply: Any) -> Any:
    if isinstance(reply, Exception):
        raise reply
    return reply
