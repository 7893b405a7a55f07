"""Executes operations on a synchronous redis-py client.

A worker thread sends each queue's requests. So concurrent callers share a pipeline, and a caller
returns at `command_timeout` even while redis-py is still retrying.
"""

import math
import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from queue import Empty, SimpleQueue
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ._batch import Batch, create_timeout_error, get_queue_name
from ._requests import (
    RAW_REPLY,
    BlockingCommand,
    Charge,
    Command,
    Operation,
    Pipeline,
    Request,
    Sleep,
    T,
    check_reply,
)

Client = redis.Redis | redis.RedisCluster
# Each entry is a request, the queue for its reply, and its deadline.
RequestQueue = SimpleQueue[tuple[Charge | Command, SimpleQueue[Any], float]]
# A cluster client takes no deadline. With its default options, it retries for about this time.
CLUSTER_RETRY_TIME = 60.0
WORKER_IDLE_TIMEOUT = 1.0
MAX_IDLE_CONNECTIONS = 16


class SyncTransport:
    def __init__(self, client: Client, command_timeout: float = 5) -> None:
        if not isinstance(client, Client):
            raise TypeError(f"client must be redis.Redis or RedisCluster, got {type(client)}")
        self._client = client
        self._command_timeout = command_timeout
        self.is_cluster = isinstance(client, redis.RedisCluster)
        self._max_resend_time = max(command_timeout, CLUSTER_RETRY_TIME if self.is_cluster else 0)
        self._initialize_process_state()

    def run(self, operation: Operation[T]) -> T:
        try:
            request = next(operation)
            while True:
                try:
                    reply = self._execute(request)
                except BaseException as error:  # noqa: BLE001 - The operation raises it.
                    request = operation.throw(error)
                else:
                    request = operation.send(reply)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

    def spawn(self, operation: Operation[None]) -> threading.Thread:
        thread = threading.Thread(target=self.run, args=[operation], name="bloomgate", daemon=True)
        thread.start()
        return thread

    def _execute(self, request: Request) -> Any:
        if isinstance(request, Pipeline):
            return self._send_pipeline(request.commands)
        if isinstance(request, Sleep):
            if request.stop_event:
                assert isinstance(request.stop_event, threading.Event)
                return request.stop_event.wait(request.seconds)
            return time.sleep(request.seconds)
        if self._process_id != os.getpid():
            self._initialize_process_state()
        if isinstance(request, BlockingCommand):
            return self._send_blocking(request)
        return check_reply(self._enqueue(request))

    def _initialize_process_state(self) -> None:
        """A forked process has none of its parent's threads, and must not share its sockets."""
        self._lock = threading.Lock()
        self._queues: dict[Hashable, RequestQueue] = {}
        self._idle_connections: dict[redis.ConnectionPool, list[Any]] = {}
        self._process_id = os.getpid()

    def _enqueue(self, request: Charge | Command) -> Any:
        # As a one-shot channel, a SimpleQueue takes much less CPU time than a Future.
        reply_queue: SimpleQueue[Any] = SimpleQueue()
        name = get_queue_name(self._client, request)
        with self._lock:
            if (queue := self._queues.get(name)) is None:
                queue = SimpleQueue()
                threading.Thread(
                    target=self._drain_queue, args=[name, queue], name="bloomgate", daemon=True
                ).start()
                self._queues[name] = queue
            queue.put((request, reply_queue, time.monotonic() + self._command_timeout))
        try:
            return reply_queue.get(timeout=self._command_timeout)
        except Empty:
            # The worker may be blocked indefinitely, so later requests get a new one.
            with self._lock:
                self._remove_queue(name, queue)
            return create_timeout_error(self._command_timeout)

    def _remove_queue(self, name: Hashable, queue: RequestQueue) -> None:
        if self._queues.get(name) is queue:
            del self._queues[name]

    def _drain_queue(self, name: Hashable, queue: RequestQueue) -> None:
        while True:
            try:
                entries = [queue.get(timeout=WORKER_IDLE_TIMEOUT)]
            except Empty:
                with self._lock:
                    if queue.empty():
                        return self._remove_queue(name, queue)
                continue
            while not queue.empty():
                entries.append(queue.get())
            now = time.monotonic()
            if not (entries := [entry for entry in entries if entry[2] > now]):
                continue
            requests, reply_queues, deadlines = zip(*entries, strict=True)
            try:
                batch = Batch(requests, self.is_cluster, self._max_resend_time)
                replies = batch.split_replies(self._send_pipeline(batch.commands, deadlines[-1]))
            except Exception as error:  # noqa: BLE001 - Each caller raises it.
                replies = [error] * len(entries)
            for reply_queue, reply in zip(reply_queues, replies, strict=True):
                reply_queue.put(reply)

    def _send_pipeline(self, commands: Sequence[Command], deadline: float = math.inf) -> list[Any]:
        """Outside a cluster, nothing is written after `deadline`, a time of `time.monotonic`."""
        can_resend = all(command.can_resend for command in commands)
        if isinstance(self._client, redis.RedisCluster):
            return _send_to_cluster(self._client, commands, can_resend)
        pool = self._client.connection_pool
        connection = pool.get_connection()

        def send_commands() -> list[Any]:
            # After a lost connection, this also asks a Sentinel for the current primary.
            connection.connect()
            if time.monotonic() >= deadline:
                raise create_timeout_error(self._command_timeout)
            connection.send_packed_command(connection.pack_commands([c.args for c in commands]))
            return [
                _catch_error_reply(connection.read_response, disable_decoding=True)
                for _ in commands
            ]

        try:
            return connection.retry.call_with_retry(
                send_commands,
                fail=lambda _: connection.disconnect(),
                is_retryable=lambda _: can_resend and time.monotonic() < deadline,
            )
        except BaseException:
            connection.disconnect()
            raise
        finally:
            pool.release(connection)

    def _send_blocking(self, command: BlockingCommand) -> Any:
        """Waiters stay outside the client's pool, so that they cannot starve settlements."""
        client = self._client
        if isinstance(client, redis.RedisCluster):
            client = client.get_redis_connection(client.get_node_from_key(command.key))
        pool = client.connection_pool
        idle_connections = self._idle_connections.setdefault(pool, [])
        try:
            connection = idle_connections.pop()
        except IndexError:
            timeouts = dict.fromkeys(
                ["socket_timeout", "socket_connect_timeout"], self._command_timeout
            )
            options = {**pool.connection_kwargs, **timeouts, "retry": Retry(NoBackoff(), 0)}
            connection = pool.connection_class(**options)
        try:
            connection.connect()
            connection.send_command(*command.args)
            reply = connection.read_response(timeout=command.timeout + self._command_timeout)
        except BaseException:
            connection.disconnect()
            raise
        if len(idle_connections) < MAX_IDLE_CONNECTIONS:
            idle_connections.append(connection)
        else:
            connection.disconnect()
        return reply


def _catch_error_reply(call: Callable[..., Any], *args: Any, **options: Any) -> Any:
    try:
        return call(*args, **options)
    except redis.ResponseError as error:
        return error


def _send_to_cluster(
    client: redis.RedisCluster, commands: Sequence[Command], can_resend: bool
) -> list[Any]:
    if can_resend and len(commands) > 1:
        pipeline = client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command.args, **RAW_REPLY)
        return list(pipeline.execute(raise_on_error=False))
    replies = []
    for key, args, _ in commands:
        # With `target_nodes`, a command follows redirections but is not retried.
        node = None if can_resend else client.get_node_from_key(key)
        replies.append(
            _catch_error_reply(client.execute_command, *args, target_nodes=node, **RAW_REPLY)
        )
    return replies
