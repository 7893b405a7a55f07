"""`bloomgate.limits` under `limits` itself, Flask-Limiter and slowapi."""

import math
import time
from concurrent.futures import ThreadPoolExecutor

import bloomgate.limits  # noqa: F401
import flask
import flask_limiter
import limits
import pytest
import slowapi
from apis import BlockingProxy
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

HOURLY_LIMIT = limits.parse("10/hour")


def create_flask_client(uri, strategy):
    app = flask.Flask(__name__)
    app.testing = True
    limiter = flask_limiter.Limiter(
        lambda: "caller", app=app, storage_uri=uri, strategy=strategy, headers_enabled=True
    )

    @app.route("/<int:cost>")
    @limiter.limit("10/hour", cost=lambda: flask.request.view_args["cost"])
    def get_page(cost):
        # The limiter must outlive this function, and Flask holds only a weak reference.
        return str(limiter.enabled)

    return app.test_client()


def create_slowapi_client(uri, strategy):
    limiter = slowapi.Limiter(
        lambda: "caller",
        storage_uri=uri,
        strategy=strategy,
        headers_enabled=True,
        key_style="endpoint",
    )

    @limiter.limit("10/hour", cost=lambda request: int(request.path_params["cost"]))
    def get_page(request):
        return PlainTextResponse("hello")

    app = Starlette()
    app.add_route("/{cost}", get_page)
    app.state.limiter = limiter
    app.add_exception_handler(
        slowapi.errors.RateLimitExceeded, slowapi._rate_limit_exceeded_handler
    )
    return TestClient(app)


@pytest.mark.parametrize("create_client", [create_flask_client, create_slowapi_client])
def test_retry_after_is_the_time_until_the_denied_cost_fits(standalone, create_client):
    uri = f"bloomgate+{standalone.url}"
    # Two instances of one application share the limit.
    first, second = create_client(uri, "moving-window"), create_client(uri, "moving-window")
    assert first.get("/1").headers["X-RateLimit-Remaining"] == "9"
    time.sleep(2.1)
    assert second.get("/9").headers["X-RateLimit-Remaining"] == "0"
    [key] = standalone.list_keys()

    def get_retry_after(cost):
        info = standalone.client.execute_command("RL.PEEK", key, "1h", 10, "COST", cost, "WITHINFO")
        return math.ceil(info[2] / 1000)

    for cost in (5, 1):
        # The frameworks read the clock again, which must be in the same second.
        time.sleep(1 - time.time() % 1)
        maximum, response, minimum = (
            get_retry_after(cost),
            first.get(f"/{cost}"),
            get_retry_after(cost),
        )
        assert response.status_code == 429
        assert minimum <= int(response.headers["Retry-After"]) <= maximum

    with pytest.raises(limits.errors.ConfigurationError, match='only strategy="moving-window"'):
        create_client(uri, "fixed-window").get("/1")


def create_storage(deployment, is_async, **options):
    uri = f"bloomgate+{deployment.url}"
    if deployment.topology == "cluster":
        uri = uri.replace("://", "+cluster://")
    return limits.storage.storage_from_string("async+" * is_async + uri, **options)


def test_the_moving_window_strategy(deployment, is_async, connect):
    options = {"client": connect(deployment).client} if deployment.sentinel else {}
    storage = create_storage(deployment, is_async, **options)
    window = (limits.aio if is_async else limits).strategies.MovingWindowRateLimiter(storage)
    if is_async:
        storage, window = BlockingProxy(storage), BlockingProxy(window)
    assert storage.check()
    start_time = time.time()
    assert window.hit(HOURLY_LIMIT, "user", cost=4)
    with ThreadPoolExecutor() as pool:
        stats = pool.submit(window.get_window_stats, HOURLY_LIMIT, "user").result()
    assert stats.remaining == 6 and start_time + 3599.9 < stats.reset_time <= time.time() + 3600
    assert window.test(HOURLY_LIMIT, "user", cost=6) and not window.test(
        HOURLY_LIMIT, "user", cost=7
    )
    assert not window.hit(HOURLY_LIMIT, "user", cost=7)
    window.clear(HOURLY_LIMIT, "user")
    assert window.hit(HOURLY_LIMIT, "user", cost=7) and window.hit(HOURLY_LIMIT, "other")

    deployment.client.execute_command("RL.ALLOW", "rl:unrelated", "1h", 1)
    assert storage.reset() == 2
    assert deployment.list_keys() == [b"rl:unrelated"]


def test_errors_can_be_wrapped(standalone, is_async):
    storage = create_storage(standalone, is_async, wrap_exceptions=True, username="u", password="p")
    storage = BlockingProxy(storage) if is_async else storage
    assert not storage.check()
    with pytest.raises(limits.errors.StorageError):
        storage.acquire_entry("key", 1, 1)
