"""A recommendation feed that does not show a user the same item twice within 30 days.

seq 100 | python examples/feed.py ada --count 5
python examples/feed.py ada --unsee 3

Reads one candidate per line from standard input, in rank order, and prints the user's next page.
REDIS_URL is the server's URL; the default is redis://127.0.0.1:6379.
"""

import argparse
import os
import sys
from itertools import compress, islice

import redis
from bloomgate import CuckooFilter

BATCH_SIZE = 1000

parser = argparse.ArgumentParser(description="Print a user's next page of unseen items.")
parser.add_argument("user")
parser.add_argument("--count", type=int, default=10, help="items per page")
parser.add_argument("--unsee", metavar="ITEM", help="make a shown item eligible again")
options = parser.parse_args()
if options.count < 1:
    parser.error(f"--count must be at least 1, got {options.count}")
client = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
# A false positive only skips an unseen item. The TTL deletes the key of an inactive user.
shown = CuckooFilter(
    client, f"feed:shown:{options.user}", error_rate=0.001, window="30d", ttl=30 * 86400
)

if options.unsee is not None:
    shown.delete(options.unsee)
    sys.exit()
sys.stdin.reconfigure(encoding="utf-8-sig")  # type: ignore[union-attr]
ranking = filter(None, map(str.strip, sys.stdin))
remaining_count = options.count
# An add marks an item as shown, so a batch is never larger than the rest of the page.
while candidates := list(islice(ranking, min(remaining_count, BATCH_SIZE))):
    # Only the first add of an item returns True, so concurrent requests cannot both show it.
    for item in compress(candidates, shown.add_many(candidates)):
        print(item)
        remaining_count -= 1
