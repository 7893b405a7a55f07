"""Every method of redis-py's `bf()`.

Arguments: the connection's RESP version, the RESP version of the module's reply types, and the
server's `layout` setting.
"""

import os
import sys
from unittest import TestCase

import redis

protocol, reply_protocol = map(int, sys.argv[1:3])
# The elastic layout rejects EXPANSION and NONSCALING.
is_layered = sys.argv[3] != "elastic"
bf = redis.Redis.from_url(os.environ["REDIS_URL"], protocol=protocol).bf()
assert_raises = TestCase().assertRaisesRegex
true_reply, false_reply = (True, False) if reply_protocol == 3 else (1, 0)


def assert_equal(actual, expected):
    """Compares by `repr`, which distinguishes True from 1."""
    assert repr(actual) == repr(expected), f"{actual!r} is not {expected!r}"


def get_info(key):
    reply = bf.info(key)
    if isinstance(reply, list):
        return reply[1::2]
    if isinstance(reply, dict):
        return list(reply.values())
    return [reply.capacity, reply.size, reply.filterNum, reply.insertedNum, reply.expansionRate]


expansion = 4 if is_layered else None
assert_equal(bf.create("seen", 1e-9, 2, expansion=expansion), True)
with assert_raises(redis.ResponseError, "item exists"):
    bf.reserve("seen", 0.01, 10)
with assert_raises(redis.ResponseError, "cannot expand"):
    bf.reserve("both", 0.01, 10, expansion=2, noScale=True)

assert_equal([bf.add("seen", "a"), bf.add("seen", "a")], [true_reply, false_reply])
assert_equal(bf.madd("seen", "a", b"\xff\0", 3), [false_reply, true_reply, true_reply])
assert_equal([bf.exists("seen", b"\xff\0"), bf.exists("seen", "z")], [true_reply, false_reply])
assert_equal(bf.mexists("seen", "3", "z"), [true_reply, false_reply])
assert_equal([bf.card("seen"), bf.card("missing")], [3, 0])

assert_equal(
    bf.insert("inserted", ["a", "a"], capacity=50, error=1e-9, expansion=expansion),
    [true_reply, false_reply],
)
assert_equal(bf.insert("inserted", ["b"], noCreate=True), [true_reply])
with assert_raises(redis.ResponseError, "not found"):
    bf.insert("missing", ["a"], noCreate=True)

capacity, size, *rest = get_info("seen")
assert size > 0
if is_layered:
    assert_equal([capacity, rest], [10, [2, 3, 4]])
    assert_equal(bf.reserve("fixed", 1e-9, 2, noScale=True), True)
    assert_equal(get_info("fixed")[4], None)
    *added, item_error = bf.insert("small", ["a", "b", "c"], capacity=1, error=1e-9, noScale=True)
    assert_equal([added, str(item_error)], [[true_reply], "non scaling filter is full"])
else:
    assert_equal([capacity, rest], [3, [1, 3, 2]])
    with assert_raises(redis.ResponseError, "use LAYOUT blocked"):
        bf.reserve("fixed", 1e-9, 2, noScale=True)

iterator, chunk = bf.scandump("seen", 0)
while iterator:
    bf.loadchunk("copy", iterator, chunk)
    iterator, chunk = bf.scandump("seen", iterator)
assert_equal(get_info("copy"), get_info("seen"))
assert_equal(bf.mexists("copy", "a", b"\xff\0", "z"), [true_reply, true_reply, false_reply])

print("passed")
