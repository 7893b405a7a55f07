"""A blocking interface to both APIs, so that each test runs on the sync and the asyncio classes."""

import asyncio
import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import bloomgate
import bloomgate.asyncio
import redis
import redis.asyncio
from servers import HOST

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def run_coroutine(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop).result()


class BlockingProxy:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        def call_method(*args, **options):
            result = getattr(self.target, name)(*args, **options)
            return run_coroutine(result) if inspect.iscoroutine(result) else BlockingProxy(result)

        return call_method

    def __enter__(self):
        return run_coroutine(self.target.__aenter__())

    def __exit__(self, *exception_info):
        return run_coroutine(self.target.__aexit__(*exception_info))


class Api:
    """Has the package's classes as attributes, without their `client` argument."""

    def __init__(self, is_async, topology, port, **options):
        self.is_async = is_async
        library = redis.asyncio if is_async else redis
        if topology == "sentinel":
            self.client = library.Sentinel([(HOST, port)], **options).master_for("main")
        else:
            client_class = library.RedisCluster if topology == "cluster" else library.Redis
            self.client = client_class(host=HOST, port=port, **options)

    def __getattr__(self, name):
        if not self.is_async:
            return partial(getattr(bloomgate, name), self.client)
        create = partial(getattr(bloomgate.asyncio, name), self.client)
        return lambda *args, **options: BlockingProxy(create(*args, **options))

    def close(self):
        run_coroutine(self.client.aclose()) if self.is_async else self.client.close()


def allow_concurrently(limiter, is_async, calls):
    """Return the result or exception of `allow` for each tuple of arguments in `calls`."""

    async def gather_results():
        coroutines = (limiter.target.allow(*args) for args in calls)
        return await asyncio.gather(*coroutines, return_exceptions=True)

    if is_async:
        return run_coroutine(gather_results())
    with ThreadPoolExecutor(50) as pool:
        futures = [pool.submit(limiter.allow, *args) for args in calls]
    return [future.exception() or future.result() for future in futures]
