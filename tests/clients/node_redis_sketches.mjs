// Every method of node-redis' `cf`, `cms`, `topK` and `tDigest`. Arguments: the connection's
// RESP version, and the RESP version of the module's reply types.

import assert from "node:assert/strict";
import { RESP_TYPES, createClient } from "redis";

const [RESP, replyProtocol] = process.argv.slice(2).map(Number);
const client = await createClient({ url: process.env.REDIS_URL, RESP }).connect();
const { cf, cms, topK, tDigest } = client;
const assertEqual = assert.deepEqual;
// Under RESP3 node-redis returns replies without conversion.
const [trueReply, falseReply] = RESP === replyProtocol ? [true, false] : [1, 0];
const getField = (reply, label) => (Array.isArray(reply) ? reply[reply.indexOf(label) + 1] : reply[label]);

assertEqual(await cf.reserve("f", 1000, { BUCKETSIZE: 4, MAXITERATIONS: 9, EXPANSION: 2 }), "OK");
await assert.rejects(cf.reserve("f", 10), /ERR item exists/);
assertEqual([await cf.add("f", "a"), await cf.add("f", "a"), await cf.addNX("f", "a")], [trueReply, trueReply, falseReply]);
assertEqual(await cf.insert("inserted", ["a", "b"], { CAPACITY: 50 }), [trueReply, trueReply]);
assertEqual(await cf.insertNX("inserted", ["a", "c"], { NOCREATE: true }), [0, 1]);
assertEqual([await cf.exists("f", "a"), await cf.mExists("f", ["a", "z"])], [trueReply, [trueReply, falseReply]]);
assertEqual([await cf.count("f", "a"), await cf.del("f", "a"), await cf.del("f", "z")], [2, trueReply, falseReply]);
assertEqual(getField(await cf.info("f"), "Bucket size"), 4);
const raw = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer }).cf;
let { iterator, chunk } = await raw.scanDump("f", 0);
while (iterator !== 0) {
  assertEqual(await cf.loadChunk("copy", iterator, chunk), "OK");
  ({ iterator, chunk } = await raw.scanDump("f", iterator));
}
assertEqual(await cf.count("copy", "a"), 1);

assertEqual([await cms.initByDim("c", 200, 7), await cms.initByProb("p", 0.01, 0.01)], ["OK", "OK"]);
assertEqual(await cms.incrBy("c", [{ item: "a", incrementBy: 5 }, { item: "b", incrementBy: 3 }]), [5, 3]);
assertEqual(await cms.merge("p", [{ name: "c", weight: 3 }]), "OK");
assertEqual(await cms.query("p", ["a", "z"]), [15, 0]);
assertEqual(getField(await cms.info("p"), "count"), 24);

assertEqual(await topK.reserve("t", 2, { width: 50, depth: 3, decay: 0.9 }), "OK");
assertEqual(await topK.add("t", ["a", "a", "b"]), [null, null, null]);
assertEqual(await topK.incrBy("t", { item: "c", incrementBy: 9 }), ["b"]);
assertEqual([await topK.query("t", ["a", "b"]), await topK.count("t", "c")], [[trueReply, falseReply], [9]]);
assertEqual(await topK.list("t"), ["c", "a"]);
assertEqual(await topK.listWithCount("t"), [{ item: "c", count: 9 }, { item: "a", count: 2 }]);
assertEqual(getField(await topK.info("t"), "decay"), 0.9);

assertEqual(await tDigest.create("d", { COMPRESSION: 50 }), "OK");
assertEqual(await tDigest.min("d"), NaN);
assertEqual(await tDigest.add("d", [1, 2, 3, 4]), "OK");
assertEqual(await tDigest.merge("m", ["d"], { COMPRESSION: 20, OVERRIDE: true }), "OK");
assertEqual([await tDigest.min("m"), await tDigest.max("m"), await tDigest.trimmedMean("m", 0, 0.5)], [1, 4, 1.5]);
assertEqual([await tDigest.quantile("m", [0, 0.5]), await tDigest.cdf("m", [2.5])], [[1, 3], [0.5]]);
assertEqual([await tDigest.rank("m", [0, 3]), await tDigest.revRank("m", [3])], [[-1, 2], [1]]);
assertEqual([await tDigest.byRank("m", [1, 9]), await tDigest.byRevRank("m", [1])], [[2, Infinity], [3]]);
assertEqual(getField(await tDigest.info("m"), "Compression"), 20);
assertEqual(await tDigest.reset("m"), "OK");

await client.close();
console.log("passed");
