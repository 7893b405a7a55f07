import asyncio
import json

import pytest
import redis
from apis import Api, run_coroutine
from servers import PROJECT_DIRECTORY, Server

ITEMS = ["a", "", "line\nbreak", " a", "é", "😀", b"\xff\x00", "COUNT"]


@pytest.mark.parametrize("filter_class", ["BloomFilter", "CuckooFilter"])
def test_items_are_any_bytes(api, deployment, filter_class):
    seen = getattr(api, filter_class)("seen", error_rate=1e-8)
    assert seen.contains_many(ITEMS) == [False] * len(ITEMS)
    assert seen.add_many([]) == [] and deployment.list_keys() == []
    assert seen.add_many([*ITEMS, b"a"]) == [True] * len(ITEMS) + [False]
    assert all(map(seen.contains, ITEMS)) and not any(map(seen.add, ITEMS))
    assert seen.contains_many(iter(["é".encode(), "e", "a "])) == [True, False, False]
    assert all(deployment.client.execute_command(f"{filter_class[0]}F.MEXISTS", "seen", *ITEMS))


def test_a_long_list_is_split_into_bulk_calls(connect, standalone):
    seen = connect(standalone, decode_responses=True).BloomFilter("seen", error_rate=1e-9)
    items = [f"item:{index}" for index in range(25_001)]
    assert all(seen.add_many(items[::2]))
    assert seen.contains_many(items) == [index % 2 == 0 for index in range(len(items))]
    assert standalone.get_call_count("BF.BULKEXISTS") == 3


def test_a_deleted_key_is_created_again_with_the_same_options(api, deployment):
    seen = api.BloomFilter("seen", error_rate=0.001, window="1h", ttl=7200)
    for _ in range(2):
        assert seen.add_many(["a", "b", "a"]) == [True, True, False]
        stats = deployment.client.execute_command("BF.STATS", "seen")
        stats = dict(zip(stats[::2], stats[1::2], strict=True))
        assert (float(stats[b"error-rate"]), stats[b"window-ms"]) == (0.001, 3_600_000)
        assert 7000 < deployment.client.ttl("seen") <= 7200
        deployment.client.delete("seen")


def test_an_existing_filter_without_the_window_is_an_error(connect, standalone):
    api = connect(standalone)
    api.BloomFilter("seen").add("a")
    with pytest.raises(redis.ResponseError, match="WINDOW"):
        api.BloomFilter("seen", window="1h").add_many(["b", "c"])
    assert standalone.client.bf().card("seen") == 1


def test_one_delete_removes_an_item_that_was_added_twice(api):
    shown = api.CuckooFilter("shown", window="30d")
    assert shown.delete("a") is False
    assert shown.add_many(["a", "b", "a", "b"]) == [True, True, False, False]
    assert shown.delete("b") is True
    assert shown.contains_many(["a", "b"]) == [True, False]


def test_a_per_item_error_raises(api):
    options = {"capacity": 2, "error_rate": 1e-9, "options": "NONSCALING"}
    assert api.BloomFilter("small", **options).add_many(["a", "b"]) == [True, True]
    with pytest.raises(redis.ResponseError, match="full"):
        api.BloomFilter("small", **options).add("c")


def test_a_per_item_error_in_the_first_add_raises(connect):
    with Server(module_args="max-filter-bytes 4kb") as server:
        api = connect(server)
        with pytest.raises(redis.ResponseError, match="max-filter-bytes"):
            for index in range(10_000):
                api.BloomFilter("seen", window="1h", error_rate=1e-9).add(str(index))


def test_invalid_items_are_rejected(connect, standalone):
    seen = connect(standalone).BloomFilter("seen")
    with pytest.raises(TypeError, match="collection of items"):
        seen.add_many("abc")
    with pytest.raises(TypeError, match="str or bytes, got int"):
        seen.add_many(["a", 7])
    with pytest.raises(TypeError, match="str or bytes, got NoneType"):
        seen.add_many(["a"] * 10_000 + [None])
    assert standalone.list_keys() == []


def test_a_sharded_filter_stores_its_shard_count(api, deployment):
    items = [f"item:{index}" for index in range(300)]
    seen = api.ShardedBloomFilter("seen", 16, error_rate=1e-8, capacity=1000)
    assert not any(seen.contains_many(items)) and deployment.list_keys() == []
    assert all(seen.add_many(items[:200]))
    assert seen.add_many(items[100:]) == [False] * 100 + [True] * 100
    assert api.ShardedBloomFilter("seen").contains_many([*items, "x"]) == [True] * 300 + [False]
    assert all(server.client.dbsize() > 0 for server in deployment.servers)
    with pytest.raises(ValueError, match="has 16 shards, but shard_count is 8"):
        api.ShardedBloomFilter("seen", 8).contains("item:0")
    with pytest.raises(ValueError, match="does not exist"):
        api.ShardedBloomFilter("missing").contains("item:0")


def test_items_have_the_same_shards_as_in_node(connect, standalone):
    shard_keys = json.loads((PROJECT_DIRECTORY / "clients/shard_keys.json").read_text())
    connect(standalone).ShardedBloomFilter("seen", 1000).add_many(shard_keys)
    assert standalone.client.get("seen") == b"1000:0"
    assert all(standalone.client.bf().exists(key, item) for item, key in shard_keys.items())


def test_a_sharded_filter_without_the_window_is_an_error(connect, standalone):
    api = connect(standalone)
    api.ShardedBloomFilter("seen", 1).add("a")
    with pytest.raises(redis.ResponseError, match="WINDOW"):
        api.ShardedBloomFilter("seen", window="1h").add("b")


def test_a_shard_that_is_created_during_a_replacement_is_deleted(connect, standalone):
    def replace_manifest(request):
        if b"BF.INSERT" in request:
            standalone.client.set("seen", "1:next")

    api = connect(standalone)
    standalone.proxies[0].should_drop_reply = replace_manifest
    assert api.ShardedBloomFilter("seen", 1).add("a")
    assert api.ShardedBloomFilter("seen").contains("a")
    assert standalone.list_keys() == [b"seen", b"seen:1:next:0"]


def test_concurrent_asyncio_calls_do_not_exhaust_the_pool(deployment):
    api = Api(True, deployment.topology, (deployment.sentinel or deployment).port)

    async def add_and_query(index):
        seen = api.BloomFilter(f"seen:{index % 150}", error_rate=1e-8).target
        return await seen.add("a"), await seen.contains_many(["a", "b"])

    async def gather_results():
        return await asyncio.gather(*map(add_and_query, range(600)))

    new_flags, lookups = zip(*run_coroutine(gather_results()), strict=True)
    api.close()
    assert sum(new_flags) == 150 and lookups == ([True, False],) * 600
