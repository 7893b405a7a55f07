"""Executes operations on an asyncio redis-py client.

One task sends each queue's requests, so concurrent callers share a pipeline instead of exhausting
the client's pool. All the objects on a client share its queues.
"""

import asyncio
from collections.abc import Awaitable, Coroutine, Hashable, Sequence
from typing import Any

import redis.asyncio
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from ._batch import Batch, create_timeout_error, get_queue_name
from ._requests import (
    RAW_REPLY,
    BlockingCommand,
    Charge,
    Command,
    Operation,
    Pipeline,
    Sleep,
    T,
    check_reply,
)

Client = redis.asyncio.Redis | redis.asyncio.RedisCluster
# Each entry is a request, the future of its reply, and the time at which it was queued.
RequestQueue = list[tuple[Charge | Command, asyncio.Future[Any], float]]
CONNECTION_IDLE_TIMEOUT = 1.0
# A cluster pipeline may be resent, so each command that must not be takes a connection.
MAX_CONNECTIONS_PER_QUEUE = 8
_queues: dict[Hashable, RequestQueue] = {}
_clients_in_direct_call: set[Client] = set()
# The event loop references its tasks only weakly.
_background_tasks: set[asyncio.Task[Any]] = set()


def start_task(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(coroutine)
    _background_tasks.add(task)
    task.add_done_callback(_background_tasks.discard)
    return task


class AsyncTransport:
    def __init__(self, client: Client, command_timeout: float = 5) -> None:
        if not isinstance(client, Client):
            raise TypeError(
                f"client must be redis.asyncio.Redis or RedisCluster, got {type(client)}"
            )
        self._client = client
        self._command_timeout = command_timeout
        self.is_cluster = isinstance(client, redis.asyncio.RedisCluster)
        self._idle_connections: dict[Hashable, list[Any]] = {}

    async def run(self, operation: Operation[T]) -> T:
        try:
            request = next(operation)
            while True:
                try:
                    if isinstance(request, (Charge, Command)):
                        reply = check_reply(await self._enqueue(request, self._command_timeout))
                    elif isinstance(request, Pipeline):
                        reply = await self._send_without_timeout(request.commands)
                    elif isinstance(request, BlockingCommand):
                        reply = await self._send_blocking(request)
                    else:
                        reply = await _sleep(request)
                except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - The operation raises it.
                    request = operation.throw(error)
                else:
                    request = operation.send(reply)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]

    def spawn(self, operation: Operation[None]) -> asyncio.Task[None]:
        return start_task(self.run(operation))

    async def _send_without_timeout(self, commands: Sequence[Command]) -> list[Any]:
        if len(commands) > 1 or self._client in _clients_in_direct_call:
            futures = [self._enqueue(command, None) for command in commands]
            return [await future for future in futures]
        # One command at a time bypasses the queue, whose task adds about 30% to a round trip.
        _clients_in_direct_call.add(self._client)
        try:
            return await self._send_pipeline(commands)
        finally:
            _clients_in_direct_call.remove(self._client)

    def _enqueue(self, request: Charge | Command, timeout: float | None) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        name = loop, self._client, timeout, get_queue_name(self._client, request)
        if (queue := _queues.get(name)) is None:
            queue = _queues[name] = []
            task = start_task(self._drain_queue(name, queue, timeout))
            # The task may be cancelled before it starts.
            task.add_done_callback(lambda _: _close_queue(name, queue))
        future = loop.create_future()
        queue.append((request, future, loop.time()))
        return future

    async def _drain_queue(
        self, name: Hashable, queue: RequestQueue, timeout: float | None
    ) -> None:
        # Lets the other ready tasks add their requests, also under an eager task factory.
        await asyncio.sleep(0)
        while queue:
            entry_count = len(queue)
            if entries := [entry for entry in queue if not entry[1].done()]:
                requests, futures, queue_times = zip(*entries, strict=True)
                replies = await self._send_batch(requests, timeout and queue_times[0] + timeout)
                for future, reply in zip(futures, replies, strict=True):
                    if not future.done():
                        future.set_result(reply)
            del queue[:entry_count]
        _close_queue(name, queue)

    async def _send_batch(
        self, requests: Sequence[Charge | Command], deadline: float | None
    ) -> list[Any]:
        """Return one reply or error for each request."""
        try:
            batch = Batch(requests, self.is_cluster, self._command_timeout)
            async with asyncio.timeout_at(deadline):
                return batch.split_replies(await self._send_pipeline(batch.commands))
        except TimeoutError:
            return [create_timeout_error(self._command_timeout)] * len(requests)
        except Exception as error:  # noqa: BLE001 - Each caller raises it.
            return [error] * len(requests)

    async def _send_pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Either all `commands` can be resent, or none."""
        client = self._client
        if not commands[0].can_resend:
            if isinstance(client, redis.asyncio.RedisCluster):
                return await _send_once_to_cluster(client, commands)
            return await _send_once(client, commands)
        if len(commands) == 1:
            return [await self._send_command(commands[0])]
        pipeline = client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command.args, **RAW_REPLY)
        replies = await pipeline.execute(raise_on_error=False)
        if self.is_cluster:
            # Unlike the other pipelines, this one does not retry after a lost reply.
            for index, reply in enumerate(replies):
                if isinstance(reply, (redis.ConnectionError, redis.TimeoutError)):
                    replies[index] = await self._send_command(commands[index])
        return replies

    def _send_command(self, command: Command) -> Awaitable[Any]:
        return _catch_error_reply(self._client.execute_command(*command.args, **RAW_REPLY))

    async def _send_blocking(self, command: BlockingCommand) -> Any:
        """Waiters stay outside the client's pool, so that they cannot starve settlements."""
        client, connection = self._client, None
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._command_timeout) as timeout:
                if isinstance(client, redis.asyncio.RedisCluster):
                    source = await _get_primary(client, command.key)
                    address = source.name
                else:
                    source, address = client.connection_pool, None
                if idle_connections := self._idle_connections.get(address):
                    connection = idle_connections.pop()[0]
                else:
                    overrides = {"socket_timeout": None, "retry": Retry(NoBackoff(), 0)}
                    connection = source.connection_class(**source.connection_kwargs | overrides)
                    await connection.connect()
                await connection.send_command(*command.args)
                timeout.reschedule(loop.time() + command.timeout + self._command_timeout)
                reply = await connection.read_response()
        except BaseException as error:
            if connection:
                await connection.disconnect(nowait=True)
            if isinstance(error, TimeoutError):
                raise create_timeout_error(self._command_timeout) from None
            raise
        idle_connections = self._idle_connections.setdefault(address, [])
        entry = connection, loop.time()
        idle_connections.append(entry)
        start_task(_close_if_idle(idle_connections, entry))
        return reply


def _close_queue(name: Hashable, queue: RequestQueue) -> None:
    if _queues.get(name) is queue:
        del _queues[name]
    for _, future, _ in queue:
        future.cancel()


async def _send_once(client: redis.asyncio.Redis, commands: Sequence[Command]) -> list[Any]:
    """Send `commands` without the client's retries."""
    connection = await client.connection_pool.get_connection()
    try:
        await connection.send_packed_command(connection.pack_commands([c.args for c in commands]))
        return [
            await _catch_error_reply(connection.read_response(disable_decoding=True))
            for _ in commands
        ]
    except BaseException:
        await connection.disconnect(nowait=True)
        raise
    finally:
        await client.connection_pool.release(connection)


async def _send_once_to_cluster(
    client: redis.asyncio.RedisCluster, commands: Sequence[Command]
) -> list[Any]:
    """Send `commands`, whose keys are on one node, without the client's retries."""
    replies: dict[int, Any] = {}
    unsent_commands = enumerate(commands)

    async def send_commands() -> None:
        for index, (key, args, _) in unsent_commands:
            # With `target_nodes`, a command follows redirections but is not retried.
            node = await _get_primary(client, key)
            call = client.execute_command(*args, target_nodes=node, **RAW_REPLY)
            replies[index] = await _catch_error_reply(call)

    # Half of the node's connections remain for other commands.
    node = await _get_primary(client, commands[0].key)
    sender_count = min(len(commands), MAX_CONNECTIONS_PER_QUEUE, max(node.max_connections // 2, 1))
    senders = [send_commands() for _ in range(sender_count)]
    # A sender stops at a connection error, which the commands without a reply then get.
    error = next(filter(None, await asyncio.gather(*senders, return_exceptions=True)), None)
    return [replies.get(index, error) for index in range(len(commands))]


async def _catch_error_reply(call: Awaitable[Any]) -> Any:
    try:
        return await call
    except redis.ResponseError as error:
        return error


async def _get_primary(client: redis.asyncio.RedisCluster, key: bytes) -> Any:
    await client.initialize()
    return client.get_node_from_key(key)  # type: ignore[arg-type]


async def _close_if_idle(idle_connections: list[Any], entry: Any) -> None:
    try:
        await asyncio.sleep(CONNECTION_IDLE_TIMEOUT)
    finally:
        if entry in idle_connections:
            idle_connections.remove(entry)
            await entry[0].disconnect(nowait=True)


async def _sleep(request: Sleep) -> bool:
    stop_event = request.stop_event or asyncio.Event()
    assert isinstance(stop_event, asyncio.Event)
    try:
        async with asyncio.timeout(request.seconds):
            return await stop_event.wait()
    except TimeoutError:
        return False
