"""One logical Bloom filter, sharded over many keys and so over all cluster nodes.

make cluster
REDIS_URL=redis://127.0.0.1:7001 python examples/sharded_filter.py

Each item belongs to one shard, so a lookup queries one key and the error rate is that of one shard.
"""

import os

from bloomgate import ShardedBloomFilter
from redis import RedisCluster

cluster = RedisCluster.from_url(os.environ.get("REDIS_URL", "redis://127.0.0.1:7001"))
seen = ShardedBloomFilter(cluster, "seen", shard_count=32, error_rate=0.01)
added = [f"user:{number}" for number in range(20_000)]
absent = [f"guest:{number}" for number in range(20_000)]
seen.add_many(added)
print(f"Found {sum(seen.contains_many(added))} of {len(added)} added items,")
print(f"and {sum(seen.contains_many(absent))} of {len(absent)} others.")
