import asyncio
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

import bloomgate
import pytest
import redis
from apis import Api, allow_concurrently, run_coroutine
from bloomgate import Limit, RateLimitExceeded, _denial_cache, _limiter
from servers import Server, wait_until


def test_allow_peek_and_reset(api):
    limiter = api.RateLimiter(rules="1h 5")
    first = limiter.allow("k", cost=3)
    assert first and (first.remaining, first.retry_after, first.key) == (2, 0, "k")
    assert first.to_headers() == {"RateLimit": '"default";r=2;t=3600'}
    denial = limiter.allow("k", cost=3)
    assert not denial and denial.error is None and 3500 < denial.retry_after <= 3600
    assert denial.to_headers()["Retry-After"] == str(math.ceil(denial.retry_after))
    assert limiter.peek(b"k", cost=2).remaining == 2

    impossible = limiter.allow("k", cost=6)
    assert impossible.retry_after == math.inf and "Retry-After" not in impossible.to_headers()
    limiter.reset("k")
    assert limiter.allow("k", cost=3)


def test_concurrent_calls_are_batched_and_exact(api, deployment, is_async):
    limiter = api.RateLimiter(rules="1h 100")
    calls = [(f"k{index % 3}", 1 + index % 3) for index in range(600)]
    results = allow_concurrently(limiter, is_async, calls)
    assert [sum(r.allowed for r in results[key::3]) for key in range(3)] == [100, 50, 33]
    assert [deployment.get_usage(f"k{key}") for key in range(3)] == [100, 100, 99]
    assert deployment.get_call_count("RL.MALLOW") <= (3 if is_async else 300)


@pytest.mark.parametrize("command_timeout", [5, 600])
def test_a_batch_id_lasts_for_the_command_timeout_and_5_s(connect, standalone, command_timeout):
    # The id is the only reason for the key to exist, so the key's TTL shows the lease.
    assert (
        connect(standalone).RateLimiter(rules="1ms 5", command_timeout=command_timeout).allow("k")
    )
    assert 0 < standalone.client.ttl("k") - command_timeout < 20


def test_an_error_affects_only_its_own_call_in_a_batch(api, deployment, is_async):
    deployment.client.set("{t}string", "value")
    limiter = api.RateLimiter(rules="1h 100", on_error="allow")
    results = allow_concurrently(limiter, is_async, [("{t}k",), ("{t}string",)] * 10)
    assert all(result.allowed and not result.error for result in results[::2])
    assert all("WRONGTYPE" in str(error) for error in results[1::2])
    assert deployment.get_usage("{t}k") == 10


def test_a_denial_is_cached_for_its_cost_and_for_at_most_a_second(connect, standalone, monkeypatch):
    now = time.monotonic()
    for module in (_limiter, _denial_cache):
        monkeypatch.setattr(module, "time", type("Clock", (), {"monotonic": lambda: now}))
    limiter = connect(standalone).RateLimiter(rules="1h 5")
    assert limiter.allow("k", 4)
    denial = limiter.allow("k", 2)
    now += 0.75
    assert limiter.allow("k", 2).retry_after == pytest.approx(denial.retry_after - 0.75)
    assert standalone.get_call_count("RL.MALLOW") == 2
    assert limiter.allow("k", 1)
    standalone.client.delete("k")
    now += 0.26
    assert limiter.allow("k", 2)


def test_a_cached_denial_ends_at_its_retry_time(connect, standalone):
    limiter = connect(standalone).RateLimiter(rules="300ms 1")
    denial = wait_until(lambda: [r for r in [limiter.allow("k")] if not r])[0]
    time.sleep(denial.retry_after + 0.002)
    assert limiter.allow("k")


def test_the_denial_cache_is_bounded(standalone, monkeypatch):
    monkeypatch.setattr(_denial_cache, "MAX_CACHED_DENIALS", 10)
    limiter = bloomgate.RateLimiter(standalone.client, rules="1h 0")
    assert not any(limiter.allow(f"k{index}") for index in range(25))
    assert len(limiter._operations._denials._entries) <= 10


def test_allow_keeps_no_slot_and_does_not_cache_a_concurrent_denial(api, deployment):
    limiter = api.RateLimiter(rules="1h 10 CONCURRENT 1")
    assert limiter.allow("k") and limiter.allow("k")
    with limiter.reserve("k"):
        assert not limiter.allow("k")
    assert limiter.allow("k")
    assert deployment.get_usage("k") == 4


def test_a_policy_follows_a_reload(connect, tmp_path):
    definitions = tmp_path / "definitions"
    definitions.write_text("policy pro 1h 2\n")
    with Server(module_args=f"definitions-file {definitions}") as server:
        limiter = connect(server).RateLimiter(policy="pro")
        assert limiter.allow("k").remaining == 1
        definitions.write_text("policy pro 1h 9 CONCURRENT 20\n")
        server.client.execute_command("BLOOMGATE.RELOAD")
        assert limiter.allow("k").remaining == 7
        with limiter.reserve(["k", Limit("other", "1h 100")], cost=2) as reservation:
            assert reservation.result.remaining == 5
        with pytest.raises(redis.ResponseError, match="policy"):
            limiter.allow(Limit("k", policy="unknown"))


@pytest.mark.parametrize("actual_cost", [0, 25, 40, 500])
def test_reserve_settles_the_actual_cost_except_on_fixed_limits(api, deployment, actual_cost):
    limits = [Limit("{a}calls", "1h 9 CONCURRENT 1", cost=1), Limit("{a}tokens"), Limit("{b}all")]
    with api.RateLimiter(rules="1h 100").reserve(limits, cost=40) as reservation:
        assert deployment.get_open_call_count("{a}calls") == 1
        reservation.cost = actual_cost
    assert [deployment.get_usage(limit.key) for limit in limits] == [1, actual_cost, actual_cost]
    assert [deployment.get_open_call_count(limit.key) for limit in limits] == [0, 0, 0]


@pytest.mark.parametrize(("partial_cost", "expected"), [(5, 40), (70, 70)])
def test_the_estimate_is_the_minimum_after_an_exception(
    connect, standalone, partial_cost, expected
):
    limiter = connect(standalone).RateLimiter(rules="1h 100 CONCURRENT 1")
    with pytest.raises(ConnectionResetError), limiter.reserve("k", cost=40) as reservation:
        reservation.cost = partial_cost
        raise ConnectionResetError
    assert (standalone.get_usage("k"), standalone.get_open_call_count("k")) == (expected, 0)


def test_a_request_that_outlasts_its_lease_renews_it_and_pays_its_cost(connect, standalone):
    limiter = connect(standalone).RateLimiter(rules="1h 1000 CONCURRENT 1", lease=0.15)
    with limiter.reserve("k", cost=10) as reservation:
        wait_until(lambda: standalone.get_call_count("RL.ALLOW") > 6)
        wait_until(lambda: standalone.get_open_call_count("k") == 1)
        reservation.cost = 900
    assert (standalone.get_usage("k"), standalone.get_open_call_count("k")) == (900, 0)


def test_a_blocked_event_loop_loses_its_lease_but_pays_its_cost(standalone):
    async def run_request():
        async with redis.asyncio.from_url(standalone.url) as client:
            limiter = bloomgate.asyncio.RateLimiter(client, rules="1h 1000", lease=0.05)
            async with limiter.reserve("k", cost=10) as reservation:
                wait_until(lambda: standalone.get_open_call_count("k") == 0)
                reservation.cost = 900

    asyncio.run(run_request())
    assert standalone.get_usage("k") == 900


def test_the_excess_is_charged_if_the_server_lost_the_reservation(api, deployment):
    with api.RateLimiter(rules="1h 100").reserve("k", cost=40) as reservation:
        deployment.client.delete("k")
        reservation.cost = 500
    assert (deployment.get_usage("k"), deployment.get_open_call_count("k")) == (460, 0)


def test_reserve_waits_for_a_slot(api, deployment):
    limiter = api.RateLimiter(rules="1h 100 CONCURRENT 1")

    def run_job(timeout):
        with limiter.reserve("k", cost=7, timeout=timeout):
            return deployment.get_open_call_count("k")

    with ThreadPoolExecutor() as pool, limiter.reserve("k"):
        for timeout in (0, 0.05):
            with pytest.raises(RateLimitExceeded, match="rate limit of 'k' exceeded"):
                run_job(timeout)
        jobs = [pool.submit(run_job, 60) for _ in range(3)]
        wait_until(lambda: deployment.get_waiter_count() == 3)
    assert [job.result() for job in jobs] == [1, 1, 1]
    assert deployment.get_usage("k") == 22


def test_a_wait_outlasts_the_socket_timeout_and_uses_no_pooled_connection(connect, standalone):
    api = connect(standalone, socket_timeout=1, max_connections=1)
    limiter = api.RateLimiter(rules="CONCURRENT 1")

    def run_job():
        with limiter.reserve("k", timeout=60) as reservation:
            return reservation.result.allowed

    with ThreadPoolExecutor() as pool, limiter.reserve("k"):
        job = pool.submit(run_job)
        wait_until(standalone.get_waiter_count)
        time.sleep(1.2)
    assert job.result() and standalone.get_call_count("RL.ACQUIRE") == 1


def test_limits_in_different_slots_never_over_admit_or_starve(connect, cluster, is_async):
    limiter = connect(cluster).RateLimiter()

    def build_limits(tenant, index):
        key_limit = Limit(f"key:{tenant}:{index % 4}", "1h 15")
        return [key_limit, Limit(f"tenant:{tenant}", "1h 40"), Limit("global", "1h 50")]

    assert len({cluster.client.keyslot(limit.key) for limit in build_limits("noisy", 0)}) == 3
    tenants = (["noisy"] * 30 + ["quiet"]) * 10
    calls = [(build_limits(tenant, index),) for index, tenant in enumerate(tenants)]
    results = allow_concurrently(limiter, is_async, calls)
    admitted = [tenant for tenant, result in zip(tenants, results, strict=True) if result.allowed]
    assert (admitted.count("noisy"), admitted.count("quiet")) == (40, 10)
    assert sum(cluster.get_usage(f"key:noisy:{index}") for index in range(4)) == 40

    assert limiter.allow(build_limits("late", 0)).key == "global"
    usage = [cluster.get_usage(limit.key) for limit in build_limits("late", 0)]
    assert usage == [0, 0, 50]


@pytest.mark.parametrize("timeout", [0, 60])
def test_cancellation_at_any_point_leaks_no_slot(deployment, timeout):
    port = (deployment.sentinel or deployment).port

    async def run_job(limiter):
        async with limiter.reserve("k" if timeout else ["{a}k", "k"], timeout=timeout):
            await asyncio.sleep(0.001)

    async def cancel_jobs(limiter):
        for step_count in range(60):
            task = asyncio.create_task(run_job(limiter))
            await asyncio.sleep(step_count // 20 * 0.001)
            # A second cancellation interrupts the handling of the first.
            for _ in range(2):
                for _ in range(step_count % 20):
                    await asyncio.sleep(0)
                task.cancel()
            await asyncio.gather(task, return_exceptions=True)
        async with limiter.reserve("k", cost=0, timeout=20):
            pass

    api = Api(True, deployment.topology, port)
    run_coroutine(cancel_jobs(api.RateLimiter(rules="CONCURRENT 3", lease=600).target))
    wait_until(lambda: sum(map(deployment.get_open_call_count, ["{a}k", "k"])) == 0, timeout=20)
    api.close()


def test_a_cancelled_waiter_leaves_the_queue(standalone):
    async def cancel_waiter():
        async with redis.asyncio.from_url(standalone.url) as client:
            limiter = bloomgate.asyncio.RateLimiter(client, rules="1h 9 CONCURRENT 1")
            async with limiter.reserve("k"):
                waiter = asyncio.create_task(limiter.reserve("k", timeout=600).__aenter__())
                await asyncio.to_thread(wait_until, standalone.get_waiter_count)
                waiter.cancel()
                await asyncio.to_thread(wait_until, lambda: not standalone.get_waiter_count())

    asyncio.run(cancel_waiter())
    assert (standalone.get_usage("k"), standalone.get_open_call_count("k")) == (1, 0)


def test_a_limiter_works_after_a_fork(standalone):
    limiter = bloomgate.RateLimiter(redis.from_url(standalone.url), rules="1h 5")
    assert limiter.allow("k")
    if (process_id := os.fork()) == 0:
        try:
            limiter.allow("k")
        finally:
            os._exit(0)
    os.waitpid(process_id, 0)
    assert limiter.allow("k").remaining == 2


def test_invalid_arguments_are_rejected_before_any_command(connect, standalone):
    api = connect(standalone)
    limiter = api.RateLimiter(rules="1h 5")
    for call, message in [
        (lambda: limiter.allow("k", cost=-1), "cost must be an int"),
        (lambda: limiter.allow("k", cost=1.5), "cost must be an int"),
        (lambda: limiter.allow(None), "target must be a key"),
        (lambda: limiter.allow([]), "at least one key"),
        (lambda: limiter.allow([Limit("k"), Limit(b"k")]), "no key twice"),
        (lambda: limiter.reserve(["a", "b"], timeout=1).__enter__(), "a single limit"),
        (lambda: limiter.reserve("k", timeout=-1).__enter__(), "timeout must be"),
        (lambda: api.RateLimiter().allow("k"), "no rules or policy"),
        (lambda: api.RateLimiter(rules="1h 5", policy="pro"), "not both"),
        (lambda: api.RateLimiter(rules="1h 5 force"), "FORCE"),
        (lambda: api.RateLimiter(on_error="ignore"), "on_error must be"),
        (lambda: bloomgate.asyncio.RateLimiter(standalone.client), "client must be"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    assert standalone.list_keys() == []
