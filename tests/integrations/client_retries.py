"""Verifies the statements in docs/clients.md about redis-py's retries."""

import os
from unittest import TestCase

import redis
from lost_reply import drop_next_reply

address = {"host": "127.0.0.1", "port": int(os.environ["REDIS_PORT"])}


def execute_with_lost_reply(client, command):
    client.ping()
    with drop_next_reply():
        return client.execute_command(*command.split())


default_client = redis.Redis(**address)
assert default_client.get_retry().get_retries() == 10
assert default_client.get_connection_kwargs()["socket_timeout"] == 5


def get_remaining(key):
    return default_client.execute_command("RL.PEEK", key, "1h", 10, "WITHINFO")[1]


assert execute_with_lost_reply(default_client, "RL.ALLOW without_id 1h 10") == 1
assert get_remaining("without_id") == 8
assert execute_with_lost_reply(default_client, "BF.ADD claims job") == 0

receipt = default_client.execute_command("RL.ALLOW", "refunded", "1h", 10, "COST", 5, "WITHINFO")[4]
execute_with_lost_reply(default_client, f"RL.REFUND refunded {receipt} 2")
assert get_remaining("refunded") == 9

assert execute_with_lost_reply(default_client, "RL.ALLOW with_id 1h 10 COST 5 ID call") == 1
assert get_remaining("with_id") == 5
execute_with_lost_reply(default_client, "RL.SETTLE with_id call 3")
assert get_remaining("with_id") == 7

for client in (
    redis.Redis.from_url(os.environ["REDIS_URL"]),
    redis.Redis(**address, retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0)),
):
    with TestCase().assertRaises(redis.TimeoutError):
        execute_with_lost_reply(client, "BF.ADD claims other")

print("passed")
