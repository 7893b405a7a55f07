import asyncio
import math

import httpx
import pytest
import redis.asyncio
from bloomgate.asgi import RateLimitMiddleware, get_client_key
from bloomgate.asyncio import RateLimiter
from fastapi import FastAPI
from fastapi.testclient import TestClient


def create_app(url, middleware_options=None, **options):
    app = FastAPI()
    limiter = RateLimiter(redis.asyncio.from_url(url), **options)
    app.add_middleware(RateLimitMiddleware, limiter=limiter, **middleware_options or {})
    app.get("/")(lambda: "hello")
    return app


def test_a_denial_has_an_exact_retry_after(standalone):
    def get_retry_after():
        info = standalone.client.execute_command(
            "RL.PEEK", "rl:http:testclient", "1h", 2, "WITHINFO"
        )
        return math.ceil(info[2] / 1000)

    with TestClient(create_app(standalone.url, rules="1h 2")) as client:
        assert client.get("/").headers["RateLimit"] == '"default";r=1;t=3600'
        assert client.get("/").json() == "hello"
        maximum, response, minimum = get_retry_after(), client.get("/"), get_retry_after()
    assert response.status_code == 429
    assert minimum <= int(response.headers["Retry-After"]) <= maximum


def test_a_request_without_a_target_is_exempt(standalone):
    app = create_app(standalone.url, {"get_target": lambda scope: None}, rules="1h 0")
    assert TestClient(app).get("/").status_code == 200


@pytest.mark.parametrize(("on_error", "status"), [("allow", 200), ("deny", 503)])
def test_on_error_sets_the_status(server, on_error, status):
    server.stop()
    app = create_app(server.url, rules="1h 5", on_error=on_error)
    assert TestClient(app).get("/").status_code == status


def test_a_slot_is_held_until_the_request_ends(standalone):
    app = create_app(standalone.url, rules="CONCURRENT 1")
    has_started = asyncio.Event()

    @app.get("/slow")
    async def wait_indefinitely():
        has_started.set()
        await asyncio.Future()

    async def send_requests():
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
        slow_request = asyncio.create_task(client.get("/slow"))
        await has_started.wait()
        assert (await client.get("/")).status_code == 429
        slow_request.cancel()
        await asyncio.wait([slow_request])
        assert [(await client.get("/")).status_code for _ in range(2)] == [200, 200]

    asyncio.run(send_requests())


def test_the_default_key_is_the_ipv4_address_or_ipv6_subnet():
    hosts = ["192.0.2.1", "::ffff:192.0.2.1", "2001:db8:0:1ff::7"]
    keys = [get_client_key({"client": (host, 1)}) for host in hosts]
    assert keys == ["rl:http:192.0.2.1", "rl:http:192.0.2.1", "rl:http:2001:db8:0:100::/56"]
