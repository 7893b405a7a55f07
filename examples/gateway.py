"""An LLM gateway's limits for each API key, each tenant and the whole service.

printf '4000 2500\\n80000 70000\\n20000 900\\n' | python examples/gateway.py tenant1 key7

Each line of standard input is a request: its estimated and its actual token count.
REDIS_URL is the server's URL; the default is redis://127.0.0.1:6379. For a cluster, add --cluster.
"""

import argparse
import os
import sys

import redis
from bloomgate import Limit, RateLimiter, RateLimitExceeded

parser = argparse.ArgumentParser(description="Apply a gateway's limits to requests.")
parser.add_argument("tenant")
parser.add_argument("key")
parser.add_argument("--cluster", action="store_true", help="REDIS_URL is a cluster node")
options = parser.parse_args()
url = os.environ.get("REDIS_URL", "redis://127.0.0.1:6379")
limiter = RateLimiter(redis.RedisCluster.from_url(url) if options.cluster else redis.from_url(url))

# The global limit is last, so that a request that its own limits deny never uses it. The hash tag
# puts a tenant's keys in one cluster slot, where one command decides them.
tag = f"{{{options.tenant}}}"
limits = [
    Limit(f"{tag}:{options.key}:requests", "1m 60 CONCURRENT 8", cost=1),
    Limit(f"{tag}:{options.key}:tokens", "1m 90000"),
    Limit(f"{tag}:tokens", "1m 2000000 MONTH 500000000"),
    Limit("upstream:tokens", "1m 30000000"),
]
for line in filter(str.strip, sys.stdin):
    estimate, token_count = map(int, line.split())
    try:
        with limiter.reserve(limits, cost=estimate) as reservation:
            reservation.cost = token_count  # A real gateway calls the model here.
        print(f"200: {token_count} tokens")
    except RateLimitExceeded as error:
        print(f"429: {error}")
