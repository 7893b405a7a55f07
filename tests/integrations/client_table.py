"""The redis-py and Lua lines of docs/clients.md, read from the page. Argument: the topology."""

import os
import re
import sys
from pathlib import Path
from unittest import TestCase

import redis

topology = sys.argv[1]
page = Path("docs/clients.md").read_text()
client_class = redis.RedisCluster if topology == "a cluster" else redis.Redis


def get_documented_call(name):
    [line] = re.findall(rf"^\| {name} \| (?:either|{topology}) \| `(.*)` \|$", page, re.MULTILINE)
    return line


def run_redis_py(client, key):
    return eval(get_documented_call("redis-py"), {"client": client, "key": key})


def run_lua(client, key):
    return bool(client.eval(f"return {get_documented_call('Lua')}", 1, key))


for protocol in (2, 3):
    client = client_class.from_url(os.environ["REDIS_URL"], protocol=protocol)
    for run in (run_redis_py, run_lua):
        for key_index in range(20):
            results = [run(client, f"{run.__name__}:{protocol}:{key_index}") for _ in range(6)]
            assert results == [True] * 5 + [False], results

    if topology == "a cluster":
        with TestCase().assertRaisesRegex(
            redis.exceptions.RedisClusterException, "No way to dispatch"
        ):
            client.execute_command("BF.ESTIMATE", "0.001", 1000)
        with TestCase().assertRaises(AttributeError):
            client.execute_command("BF.ESTIMATE", 0.001, 1000)
        [estimate] = re.findall(r'^client.*"BF.ESTIMATE".*$', page, re.MULTILINE)
        assert "1000000" in repr(eval(estimate))
        assert len(client.execute_command("RL.TOP", target_nodes=client.PRIMARIES)) == 3

print("passed")
