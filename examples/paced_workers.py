"""A pool of workers that wait, in order, for an upstream's rate and concurrency limits.

python examples/paced_workers.py --workers 20 --jobs 5 --interval 50ms

Each job prints its worker and its start time in Unix milliseconds. Pools may run concurrently.
REDIS_URL is the server's URL; the default is redis://127.0.0.1:6379.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor

import redis
from bloomgate import RateLimiter

parser = argparse.ArgumentParser(description="Run jobs at a shared, constant rate.")
parser.add_argument("--workers", type=int, default=20)
parser.add_argument("--jobs", type=int, default=5, help="jobs per worker")
parser.add_argument("--interval", default="50ms", help="minimum time between jobs")
options = parser.parse_args()
client = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
limiter = RateLimiter(client, rules=f"{options.interval} 1 CONCURRENT 4")


def run_job(worker: int) -> str:
    # After a 429 from the upstream, RL.BLOCK with its Retry-After delays every waiting worker.
    with limiter.reserve("pace:upstream", timeout=600):
        return f"{worker} {time.time_ns() // 1_000_000}"


def run_worker(worker: int) -> list[str]:
    return [run_job(worker) for _ in range(options.jobs)]


with ThreadPoolExecutor(options.workers) as pool:
    for lines in pool.map(run_worker, range(options.workers)):
        print(*lines, sep="\n")
