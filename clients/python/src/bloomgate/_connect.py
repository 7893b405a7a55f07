"""Connects the entry points that are configured with a URL instead of a client."""

import redis

DEFAULT_URL = "redis://127.0.0.1:6379"


def create_client(url: str) -> redis.Redis | redis.RedisCluster:
    """Connect to the server at `url`, or to its cluster if it is a cluster node."""
    client = redis.Redis.from_url(url)
    if not client.info("cluster").get("cluster_enabled"):
        return client
    client.close()
    return redis.RedisCluster.from_url(url)
