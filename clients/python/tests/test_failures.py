"""Lost replies, unavailable servers, failovers and slot migrations."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
import redis
from apis import Api, allow_concurrently
from bloomgate import Limit, RateLimitExceeded
from redis.backoff import ConstantBackoff, NoBackoff
from servers import HOST, Deployment, Server, wait_until

COMMAND_TIMEOUT = 0.3


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def retrying_api(request, connect, deployment, is_async):
    retry_class = redis.asyncio.retry.Retry if is_async else redis.retry.Retry
    return connect(deployment, protocol=request.param, retry=retry_class(NoBackoff(), 10))


def test_a_resent_call_is_charged_once(retrying_api, deployment):
    limiter = retrying_api.RateLimiter(rules="1h 1000")
    deployment.drop_replies(b"RL.", 3)
    for index in range(6):
        assert limiter.allow("single", cost=2)
        with limiter.reserve(["{a}1", "{a}2", "{b}"], cost=10) as reservation:
            reservation.cost = [5, 30][index % 2]
    assert deployment.dropped_count >= 6
    deployment.drop_replies(b"", 0)
    assert list(map(deployment.get_usage, ["single", "{a}1", "{a}2", "{b}"])) == [12, 105, 105, 105]


@pytest.mark.parametrize("filter_class", ["BloomFilter", "CuckooFilter", "ShardedBloomFilter"])
def test_an_add_whose_reply_is_lost_raises(retrying_api, deployment, filter_class):
    args = ["seen", 2] if filter_class == "ShardedBloomFilter" else ["seen"]
    seen = getattr(retrying_api, filter_class)(*args, error_rate=1e-8)
    events = [f"event:{index}" for index in range(20)]
    deployment.drop_replies(b"event:", 4)
    error_count = 0
    for event in events:
        try:
            assert seen.add(event), "a new event was reported as a duplicate"
        except redis.ConnectionError:
            error_count += 1
    assert error_count == deployment.dropped_count >= 5
    # A lookup is resent.
    deployment.drop_replies(b"event:", 1000)
    assert sum(seen.contains_many(events)) >= len(events) - error_count
    assert deployment.dropped_count == 1


@pytest.mark.parametrize("failure", ["killed", "suspended", "full"])
def test_on_error_decides_within_the_timeout(connect, server, failure):
    api = connect(server)
    raising, allowing, denying = (
        api.RateLimiter(rules="1h 5", on_error=mode, command_timeout=COMMAND_TIMEOUT)
        for mode in ("raise", "allow", "deny")
    )
    if failure == "full":
        server.client.config_set("maxmemory", 1)
    else:
        server.process.send_signal(signal.SIGKILL if failure == "killed" else signal.SIGSTOP)
    start_time = time.monotonic()
    with pytest.raises(redis.RedisError):
        raising.allow("k")
    # redis-py's own defaults take 55 s on a suspended server.
    assert time.monotonic() - start_time < 10 * COMMAND_TIMEOUT
    allowed, denied = allowing.allow("k"), denying.allow("k")
    assert allowed and not denied and allowed.to_headers() == {}
    assert isinstance(allowed.error, redis.RedisError) and isinstance(
        denied.error, redis.RedisError
    )
    with allowing.reserve("k") as reservation:
        assert reservation.result.error
    with pytest.raises(RateLimitExceeded, match="on_error"), denying.reserve("k", timeout=60):
        pass

    if failure == "killed":
        with pytest.raises(redis.ConnectionError):
            connect(server, retry=None).BloomFilter("seen").add("item")
        return
    if failure == "full":
        with pytest.raises(redis.exceptions.OutOfMemoryError):
            api.BloomFilter("seen").add("item")
    server.process.send_signal(signal.SIGCONT)
    server.client.config_set("maxmemory", 0)
    wait_until(lambda: denying.allow("other"))


def test_a_call_is_not_resent_after_its_timeout(standalone):
    retry = redis.retry.Retry(ConstantBackoff(2 * COMMAND_TIMEOUT), 10)
    limiter = Api(False, "standalone", standalone.port, retry=retry).RateLimiter(
        rules="1h 5", command_timeout=COMMAND_TIMEOUT
    )
    other_threads = set(threading.enumerate())
    standalone.drop_replies(b"RL.MALLOW", 1000)
    with pytest.raises(redis.TimeoutError):
        limiter.allow("k")
    wait_until(
        lambda: all(t in other_threads or t.name != "bloomgate" for t in threading.enumerate())
    )
    assert standalone.get_call_count("RL.MALLOW") == standalone.dropped_count


def test_on_error_does_not_hide_configuration_errors(connect, server):
    with pytest.raises(redis.ResponseError):
        connect(server).RateLimiter(rules="1h many", on_error="allow").allow("k")
    server.client.config_set("requirepass", "password")
    with pytest.raises(redis.AuthenticationError):
        connect(server, retry=None).RateLimiter(rules="1h 5", on_error="allow").allow("k")


def test_a_suspended_cluster_node_disables_only_its_own_limits(connect, cluster):
    limiter = connect(cluster).RateLimiter(rules="1h 2", on_error="allow", command_timeout=1)
    assert limiter.allow(["{b}warm", "{a}warm"])
    # The hash tag b is on the first node, and a is on the third.
    cluster.servers[2].process.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor() as pool:
            delayed = pool.submit(limiter.allow, ["{a}k", Limit("{b}k", "1h 0")])
            results = [limiter.allow("{b}other") for _ in range(3)]
        assert [(r.allowed, r.error) for r in results] == [(True, None)] * 2 + [(False, None)]
        assert not delayed.result() and delayed.result().key == "{b}k"
    finally:
        cluster.servers[2].process.send_signal(signal.SIGCONT)


def create_all_apis(topology, port):
    return [Api(mode, topology, port, protocol=resp) for mode in (False, True) for resp in (2, 3)]


def test_usage_and_reservations_survive_a_sentinel_failover():
    with Server() as primary, Server(f"replicaof {HOST} {primary.port}") as replica:
        wait_until(lambda: replica.client.info()["master_link_status"] == "up")
        config = f"sentinel monitor main {HOST} {primary.port} 1\n"
        config += "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000"
        with Server(config, is_sentinel=True) as sentinel:
            apis = create_all_apis("sentinel", sentinel.port)
            limiters = [api.RateLimiter(rules="1h 1000", on_error="deny") for api in apis]
            contexts = [limiter.reserve("k", cost=10) for limiter in limiters]
            reservations = [context.__enter__() for context in contexts]
            assert apis[0].BloomFilter("seen").add("old")
            wait_until(lambda: replica.client.exists("seen"))
            wait_until(lambda: sentinel.client.sentinel_slaves("main"))
            primary.process.kill()
            # The promotion closes the replica's connections, so only the Sentinel is polled.
            wait_until(lambda: sentinel.client.sentinel_master("main")["port"] == replica.port)

            for index, (api, limiter) in enumerate(zip(apis, limiters, strict=True)):
                wait_until(lambda limiter=limiter: limiter.allow("other"))
                reservations[index].cost = 25
                contexts[index].__exit__(None, None, None)
                assert api.BloomFilter("seen").add_many(["old", f"new{index}"]) == [False, True]
                with limiter.reserve("k", cost=0, timeout=60) as reservation:
                    assert reservation.result.remaining == 1000 - 40 - 15 * (index + 1)
                api.close()


def test_calls_follow_a_slot_migration():
    cluster = Deployment("cluster")
    try:
        source, destination = cluster.servers[0].client, cluster.servers[1].client
        source_id, destination_id = (
            c.execute_command("CLUSTER MYID") for c in (source, destination)
        )
        slot = cluster.client.keyslot("b")
        # Each kind of call has its own client, so that each has a stale slot map.
        calls = [
            lambda api, key: api.BloomFilter(key).add("item"),
            lambda api, key: api.RateLimiter(rules="1h 1").allow(key),
            lambda api, key: api.RateLimiter(rules="1h 1").reserve(key, timeout=0.3).__enter__(),
        ]
        cases = [(api, call) for call in calls for api in create_all_apis("cluster", cluster.port)]
        for api, _ in cases:
            api.BloomFilter("{b}missing").contains("item")

        source.execute_command("RL.ALLOW", "{b}old", "1h", 1)
        destination.execute_command("CLUSTER SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER SETSLOT", slot, "MIGRATING", destination_id)
        for index, (api, call) in enumerate(cases):
            assert call(api, f"{{b}}during:{index}")
        # A batch with a key on each node gets TRYAGAIN.
        for api, _ in cases[:4]:
            limiter = api.RateLimiter(rules="1h 0", on_error="allow")
            results = allow_concurrently(limiter, api.is_async, [("{b}old",), ("{b}new",)] * 5)
            assert {(result.allowed, result.error) for result in results} == {(False, None)}
        source.delete("{b}old")
        for server in cluster.servers[1], cluster.servers[0], cluster.servers[2]:
            server.client.execute_command("CLUSTER SETSLOT", slot, "NODE", destination_id)
        for index, (api, call) in enumerate(cases):
            assert call(api, f"{{b}}after:{index}")
            with suppress(RateLimitExceeded):
                assert not call(api, f"{{b}}during:{index}")
            api.close()
        assert source.dbsize() == 0
    finally:
        cluster.stop()
