// Every method of node-redis' `client.bf`. Arguments: the connection's RESP version, the
// RESP version of the module's reply types, and the server's `layout` setting.

import assert from "node:assert/strict";
import { RESP_TYPES, createClient } from "redis";

const [RESP, replyProtocol] = process.argv.slice(2, 4).map(Number);
// The elastic layout rejects EXPANSION and NONSCALING.
const isLayered = process.argv[4] !== "elastic";
const growthOptions = isLayered ? { EXPANSION: 4 } : {};
const client = await createClient({ url: process.env.REDIS_URL, RESP }).connect();
const { bf } = client;
const assertEqual = assert.deepEqual;
// Under RESP3 node-redis returns replies without conversion.
const isUnconverted = RESP !== replyProtocol;
const [trueReply, falseReply] = isUnconverted ? [1, 0] : [true, false];
const binary = Buffer.from([255, 0]);

async function getInfo(key) {
  const reply = await bf.info(key);
  if (!isUnconverted) return { ...reply };
  return Object.fromEntries(reply.flatMap((label, index) => (index % 2 ? [] : [[label, reply[index + 1]]])));
}

assertEqual(await bf.reserve("seen", 1e-9, 2, growthOptions), "OK");
await assert.rejects(bf.reserve("seen", 0.01, 10), /ERR item exists/);

assertEqual([await bf.add("seen", "a"), await bf.add("seen", "a")], [trueReply, falseReply]);
assertEqual(await bf.mAdd("seen", ["a", binary, "c"]), [falseReply, trueReply, trueReply]);
assertEqual([await bf.exists("seen", binary), await bf.exists("seen", "z")], [trueReply, falseReply]);
assertEqual(await bf.mExists("seen", ["c", "z"]), [trueReply, falseReply]);
assertEqual([await bf.card("seen"), await bf.card("missing")], [3, 0]);

assertEqual(await bf.insert("inserted", ["a", "a"], { CAPACITY: 50, ERROR: 1e-9, ...growthOptions }), [trueReply, falseReply]);
assertEqual(await bf.insert("inserted", "b", { NOCREATE: true, NONSCALING: true }), [trueReply]);
await assert.rejects(bf.insert("missing", "a", { NOCREATE: true }), /ERR not found/);

const { Size, ...rest } = await getInfo("seen");
assert(Size > 0);
assertEqual(rest, {
  Capacity: isLayered ? 10 : 3,
  "Number of filters": isLayered ? 2 : 1,
  "Number of items inserted": 3,
  "Expansion rate": isLayered ? 4 : 2,
});
const reserveNonScaling = () => bf.reserve("fixed", 1e-9, 2, { NONSCALING: true });
if (isLayered) {
  assertEqual(await reserveNonScaling(), "OK");
  assertEqual((await getInfo("fixed"))["Expansion rate"], null);
} else {
  await assert.rejects(reserveNonScaling(), /use LAYOUT blocked/);
}

const raw = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer }).bf;
let { iterator, chunk } = await raw.scanDump("seen", 0);
while (iterator !== 0) {
  assertEqual(await bf.loadChunk("copy", iterator, chunk), "OK");
  ({ iterator, chunk } = await raw.scanDump("seen", iterator));
}
assertEqual(await getInfo("copy"), await getInfo("seen"));
assertEqual(await bf.mExists("copy", ["a", binary, "z"]), [trueReply, trueReply, falseReply]);

await client.close();
console.log("passed");
