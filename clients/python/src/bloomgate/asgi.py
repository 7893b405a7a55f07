"""ASGI middleware, for FastAPI, Starlette, Django and other ASGI applications."""

import ipaddress
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import nullcontext
from http import HTTPStatus
from typing import Any

from ._types import Reservation, Target
from .asyncio import RateLimiter

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]
# One subscriber can use any address of its IPv6 subnet.
IPV6_PREFIX_LENGTH = 56


def get_client_key(scope: Scope) -> str:
    """`rl:http:` and the client's IPv4 address or IPv6 subnet, as the ASGI server reports it."""
    if not scope.get("client"):
        raise ValueError("the ASGI server reports no client address, so get_target is required")
    host = scope["client"][0]
    if ":" in host:
        subnet = ipaddress.IPv6Network((host, IPV6_PREFIX_LENGTH), strict=False)
        host = ipaddress.IPv6Address(host).ipv4_mapped or subnet
    return f"rl:http:{host}"


class RateLimitMiddleware:
    """Charges each HTTP request, and responds to a denied one with 429 and `Retry-After`.

    `get_target` returns the request's key or limits, or None to exempt it. A CONCURRENT slot is
    held until the response ends. A denial by `on_error="deny"` has status 503.
    """

    def __init__(
        self,
        app: Application,
        limiter: RateLimiter,
        get_target: Callable[[Scope], Target | None] = get_client_key,
    ) -> None:
        self._app = app
        self._limiter = limiter
        self._get_target = get_target

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or (target := self._get_target(scope)) is None:
            return await self._app(scope, receive, send)
        limiter = self._limiter
        result, lease = await limiter._transport.run(limiter._operations.admit(target, 1))
        headers = [(k.lower().encode(), v.encode()) for k, v in result.to_headers().items()]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *headers]}
            await send(message)

        if result.allowed:
            async with (
                limiter._hold_lease(lease, Reservation(result, 1)) if lease else nullcontext()
            ):
                return await self._app(scope, receive, send_with_headers)
        status = HTTPStatus.SERVICE_UNAVAILABLE if result.error else HTTPStatus.TOO_MANY_REQUESTS
        headers.append((b"content-type", b"text/plain; charset=utf-8"))
        await send_with_headers({"type": "http.response.start", "status": status.value})
        await send({"type": "http.response.body", "body": f"{status.phrase}\n".encode()})
