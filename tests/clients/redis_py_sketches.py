"""Every method of redis-py's `cf()`, `cms()`, `topk()` and `tdigest()`.

The first argument is the RESP version.
"""

import math
import os
import sys
from unittest import TestCase

import redis

protocol = int(sys.argv[1])
client = redis.Redis.from_url(os.environ["REDIS_URL"], protocol=protocol)
assert_equal, assert_raises = TestCase().assertEqual, TestCase().assertRaisesRegex


def get_field(reply, label, attribute):
    """One field of an `INFO` reply, which redis-py returns as a list, a dict or an object."""
    if isinstance(reply, list):
        return reply[reply.index(label) + 1]
    return reply[label] if isinstance(reply, dict) else getattr(reply, attribute)


cf = client.cf()
assert_equal(cf.create("f", 1000, expansion=2, bucket_size=4, max_iterations=9), True)
with assert_raises(redis.ResponseError, "item exists"):
    cf.reserve("f", 10)
assert_equal(
    [cf.add("f", "a"), cf.add("f", "a"), cf.addnx("f", "a"), cf.addnx("f", "b")], [1, 1, 0, 1]
)
assert_equal(cf.insert("inserted", ["a", b"\xff\0"], capacity=50), [1, 1])
assert_equal(cf.insertnx("inserted", ["a", "c"], nocreate=True), [0, 1])
assert_equal([cf.exists("f", "a"), cf.mexists("f", "b", "z"), cf.count("f", "a")], [1, [1, 0], 2])
assert_equal([cf.delete("f", "a"), cf.delete("f", "z")], [1, 0])
assert_equal(get_field(cf.info("f"), b"Bucket size", "bucketSize"), 4)
iterator, chunk = cf.scandump("f", 0)
while iterator:
    cf.loadchunk("copy", iterator, chunk)
    iterator, chunk = cf.scandump("f", iterator)
assert_equal(cf.mexists("copy", "a", "b", "z"), [1, 1, 0])

cms = client.cms()
assert_equal([cms.initbydim("c", 200, 7), cms.initbyprob("p", 0.01, 0.01)], [True, True])
assert_equal(cms.incrby("c", ["a", "b"], [5, 3]), [5, 3])
assert_equal(cms.merge("p", 2, ["c", "c"], [2, 1]), True)
assert_equal(cms.query("p", "a", "z"), [15, 0])
assert_equal(get_field(cms.info("p"), b"count", "count"), 24)

topk = client.topk()


def decode_names(names):
    return [name.decode() if isinstance(name, bytes) else name for name in names]


assert_equal(topk.reserve("t", 2, 50, 3, 0.9), True)
assert_equal(topk.add("t", "a", "a", "b"), [None, None, None])
assert_equal(decode_names(topk.incrby("t", ["c"], [9])), ["b"])
assert_equal([topk.query("t", "a", "b"), topk.count("t", "c")], [[1, 0], [9]])
assert_equal(
    [decode_names(topk.list("t")), decode_names(topk.list("t", withcount=True))],
    [["c", "a"], ["c", 9, "a", 2]],
)
assert_equal(get_field(topk.info("t"), b"width", "width"), 50)

digest = client.tdigest()
assert digest.create("d", 50) and math.isnan(float(digest.min("d")))
assert digest.add("d", [1, 2, 3, 4]) and digest.merge("m", 1, "d", compression=20, override=True)
assert_equal([digest.min("m"), digest.max("m"), digest.trimmed_mean("m", 0, 0.5)], [1, 4, 1.5])
assert_equal([digest.quantile("m", 0, 0.5), digest.cdf("m", 2.5)], [[1, 3], [0.5]])
assert_equal([digest.rank("m", 0, 3), digest.revrank("m", 3)], [[-1, 2], [1]])
assert_equal([digest.byrank("m", 1, 9), digest.byrevrank("m", 1)], [[2, math.inf], [3]])
assert_equal(get_field(digest.info("m"), b"Compression", "compression"), 20)
assert digest.reset("m")
assert_equal(digest.rank("m", 1), [-2])

print("passed")
