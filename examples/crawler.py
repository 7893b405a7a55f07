"""A crawler's duplicate filter: selects the links that have not been fetched within the window.

python examples/crawler.py --window 24h < links.txt

Reads one link per line from standard input, and prints those to fetch. Workers may run
concurrently. REDIS_URL is the server's URL; the default is redis://127.0.0.1:6379.
"""

import argparse
import os
import sys
from itertools import compress, islice
from urllib.parse import urldefrag

import redis
from bloomgate import BloomFilter

BATCH_SIZE = 1000

parser = argparse.ArgumentParser(description="Print the links to fetch.")
parser.add_argument("--window", default="24h", help="minimum time between fetches of a URL")
window = parser.parse_args().window
client = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
# Without NORENEW each add would restart the URL's window, so a popular URL would never expire.
fetched = BloomFilter(
    client, "crawler:fetched", error_rate=0.0001, window=window, options="NORENEW"
)

sys.stdin.reconfigure(encoding="utf-8-sig")  # type: ignore[union-attr]
urls = filter(None, (urldefrag(line.strip()).url for line in sys.stdin))
while batch := list(islice(urls, BATCH_SIZE)):
    # Only one worker's add of a URL returns True.
    for url in compress(batch, fetched.add_many(batch)):
        print(url)
