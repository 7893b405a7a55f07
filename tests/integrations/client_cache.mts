// Verifies the statements in docs/clients.md about node-redis' client-side cache.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

const client = createClient({ url: process.env.REDIS_URL, RESP: 3, clientSideCache: { ttl: 0 } });
await client.connect();

await client.bf.add("persistent", "item");
for (let repeat = 0; repeat < 3; repeat++) {
  await client.bf.exists("persistent", "item");
  await client.sendCommand(["BF.MEXISTS", "persistent", "item"]);
}
const stats = String(await client.info("commandstats"));
assert.match(stats, /cmdstat_bf\.exists:calls=1,/);
assert.match(stats, /cmdstat_bf\.mexists:calls=3,/);

await client.sendCommand(["BF.RESERVE", "windowed", "0.001", "100", "WINDOW", "2s"]);
await client.bf.add("windowed", "item");
assert(await client.bf.exists("windowed", "item"));
const deadline = Date.now() + 60_000;
while (await client.bf.exists("windowed", "item")) {
  assert(Date.now() < deadline, "expiry did not invalidate the cached reply within 60 s");
  await sleep(20);
}

await client.close();
console.log("passed");
