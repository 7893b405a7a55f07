"""An HTTP service with a rate limit per client address, reported in response headers.

python examples/http_limit.py --limit 5 --period 60
curl -i http://127.0.0.1:8000/

REDIS_URL is the server's URL; the default is redis://127.0.0.1:6379.
"""

import argparse
import os
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import redis
from bloomgate import RateLimiter

parser = argparse.ArgumentParser(description="A rate-limited HTTP service.")
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--limit", type=int, default=5, help="requests per period")
parser.add_argument("--period", type=int, default=60, help="in seconds")
options = parser.parse_args()
client = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
# To serve requests while the server is unavailable, use on_error="allow".
limiter = RateLimiter(client, rules=f"{options.period}s {options.limit}", on_error="deny")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        result = limiter.allow(f"rl:http:{self.client_address[0]}")
        denial = HTTPStatus.SERVICE_UNAVAILABLE if result.error else HTTPStatus.TOO_MANY_REQUESTS
        status = HTTPStatus.OK if result.allowed else denial
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("RateLimit-Policy", f'"default";q={options.limit};w={options.period}')
        for name, value in result.to_headers().items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(f"{status.phrase}\n".encode())


with ThreadingHTTPServer(("127.0.0.1", options.port), Handler) as server:
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
