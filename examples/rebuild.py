"""Replaces a filter that has grown many layers with a single-layer one, while it is in use.

seq 100000 | python examples/rebuild.py names.db add
python examples/rebuild.py names.db rebuild

A filter cannot list its items, so the new one is loaded from the source of truth: here, user names
in SQLite. Readers query the key `{names}`, which RENAME replaces atomically.
REDIS_URL is the server's URL; the default is redis://127.0.0.1:6379.

No name is lost, because a writer first commits the name, then adds it to REBUILD_KEY, and then to
LIVE_KEY. A name committed before the rebuild's query is in the query's result. A name committed
later is added to the new filter: under REBUILD_KEY before the RENAME, or under LIVE_KEY after it.
"""

import argparse
import os
import sqlite3
import sys
from itertools import islice

import redis
from bloomgate import BloomFilter

# The hash tag puts both keys in one cluster slot.
LIVE_KEY = "{names}"
REBUILD_KEY = "{names}:next"
ERROR_RATE = 0.001
CAPACITY_FACTOR = 2
BATCH_SIZE = 1000
# The TTL of REBUILD_KEY, which deletes the partial filter of a crashed rebuild.
REBUILD_TTL_SECONDS = 3600


def add_names(database: sqlite3.Connection, client: redis.Redis, names: list[str]) -> None:
    with database:
        database.executemany("INSERT OR IGNORE INTO names VALUES (?)", zip(names))
    try:
        BloomFilter(client, REBUILD_KEY, options="NOCREATE").add_many(names)
    except redis.ResponseError as error:
        if str(error) != "not found":
            raise
    BloomFilter(client, LIVE_KEY).add_many(names)


def rebuild_filter(database: sqlite3.Connection, client: redis.Redis) -> None:
    (row_count,) = database.execute("SELECT count(*) FROM names").fetchone()
    # BF.RESERVE fails if REBUILD_KEY exists, which prevents concurrent rebuilds.
    capacity = max(CAPACITY_FACTOR * row_count, 1)
    client.execute_command(
        "BF.RESERVE", REBUILD_KEY, ERROR_RATE, capacity, "EX", REBUILD_TTL_SECONDS
    )
    rows = database.execute("SELECT name FROM names")
    new_filter = BloomFilter(client, REBUILD_KEY, options="NOCREATE")
    while batch := rows.fetchmany(BATCH_SIZE):
        new_filter.add_many(name for (name,) in batch)
    transaction = client.pipeline(transaction=True)
    transaction.persist(REBUILD_KEY)
    transaction.rename(REBUILD_KEY, LIVE_KEY)
    transaction.execute()


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep a filter of the names in a database.")
    parser.add_argument("database", help="an SQLite file, created if missing")
    parser.add_argument("action", choices=["add", "rebuild"], help="add reads standard input")
    options = parser.parse_args()
    client = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:6379"))
    database = sqlite3.connect(options.database, timeout=60)
    # In WAL mode the rebuild's long query does not block writers.
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("CREATE TABLE IF NOT EXISTS names (name TEXT PRIMARY KEY)")
    if options.action == "rebuild":
        rebuild_filter(database, client)
        return
    sys.stdin.reconfigure(encoding="utf-8-sig")  # type: ignore[union-attr]
    names = filter(None, map(str.strip, sys.stdin))
    while batch := list(islice(names, BATCH_SIZE)):
        add_names(database, client, batch)


if __name__ == "__main__":
    main()
