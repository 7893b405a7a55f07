import assert from "node:assert/strict";
import { test } from "node:test";
import SHARD_KEYS from "../../shard_keys.json" with { type: "json" };
import { BloomFilter, CuckooFilter, ShardedBloomFilter } from "../src/index.ts";
import { connectClient, getDeployment, testEachClient, VARIANTS } from "./clients.ts";
import { Server } from "./servers.ts";

const ITEMS = ["a", "", "line\nbreak", " a", "é", "😀", new Uint8Array([255, 0]), "COUNT"];
const createItems = (count: number) => Array.from({ length: count }, (_, index) => `item:${index}`);

testEachClient("items are any bytes", async (client, deployment) => {
  for (const [group, type] of [
    ["BF", BloomFilter],
    ["CF", CuckooFilter],
  ] as const) {
    const seen = new type(client, group, { errorRate: 1e-8 });
    assert.deepEqual(
      await seen.containsMany(ITEMS),
      ITEMS.map(() => false),
    );
    assert.deepEqual(await seen.addMany([]), []);
    assert.deepEqual(await seen.addMany([...ITEMS, Buffer.from("a")]), [
      ...ITEMS.map(() => true),
      false,
    ]);
    for (const item of ITEMS) assert((await seen.contains(item)) && !(await seen.add(item)));
    assert.deepEqual(await seen.containsMany(new Set([Buffer.from("é"), "e", "a "])), [
      true,
      false,
      false,
    ]);
    const longItems = [127, 128, 70_000].map((length) => "x".repeat(length));
    await seen.addMany(longItems);
    for (const item of longItems) assert(await seen.contains(item));
    assert.deepEqual(await deployment.query(`${group}.MEXISTS`, group, "😀", " a"), [1, 1]);
  }
});

testEachClient(
  "a long list is split into bulk calls",
  async (client, deployment) => {
    const seen = new BloomFilter(client, "seen", { errorRate: 1e-9 });
    const items = createItems(25_001);
    assert((await seen.addMany(items.filter((_, index) => index % 2 === 0))).every(Boolean));
    assert.deepEqual(
      await seen.containsMany(items),
      items.map((_, index) => index % 2 === 0),
    );
    assert.equal(await deployment.getCallCount("BF.BULKEXISTS"), 3);
  },
  ["standalone"],
);

testEachClient(
  "a deleted key is created again with the same options",
  async (client, deployment) => {
    const seen = new BloomFilter(client, "seen", {
      errorRate: 0.001,
      window: "1h",
      ttlSeconds: 7200,
    });
    for (let repeat = 0; repeat < 2; repeat++) {
      assert.deepEqual(await seen.addMany(["a", "b", "a"]), [true, true, false]);
      assert.match(
        String(await deployment.query("BF.STATS", "seen")),
        /error-rate,0\.001,.*window-ms,3600000/,
      );
      assert((await deployment.query("TTL", "seen")) > 7000);
      await deployment.query("DEL", "seen");
    }
    await new BloomFilter(client, "seen").add("a");
    await assert.rejects(
      new BloomFilter(client, "seen", { window: "1h" }).addMany(["b", "c"]),
      /WINDOW/,
    );
  },
);

testEachClient("one delete removes an item that was added twice", async (client) => {
  const shown = new CuckooFilter(client, "shown", { window: "30d" });
  assert.equal(await shown.delete("a"), false);
  assert.deepEqual(await shown.addMany(["a", "b", "a", "b"]), [true, true, false, false]);
  assert.equal(await shown.delete("b"), true);
  assert.deepEqual(await shown.containsMany(["a", "b"]), [true, false]);
});

testEachClient(
  "a full filter and invalid items throw",
  async (client) => {
    const small = new BloomFilter(client, "small", {
      capacity: 2,
      errorRate: 1e-9,
      options: "NONSCALING",
    });
    await assert.rejects(small.addMany("ab"), /collection of items/);
    await assert.rejects(small.addMany(["a", 7 as any]), /string or Uint8Array, got number/);
    await assert.rejects(small.addMany([...createItems(10_000), null as any]), /got object/);
    assert.deepEqual(await small.addMany(["a", "b"]), [true, true]);
    await assert.rejects(small.add("c"), /full/);
  },
  ["standalone"],
);

test("a per-item error in the first add throws", async (context) => {
  using server = await Server.start({ moduleArgs: "max-filter-bytes 4kb" });
  for (const variant of VARIANTS) {
    const client = await connectClient(context, server, variant);
    await assert.rejects(async () => {
      for (const item of createItems(10_000)) {
        await new BloomFilter(client, "seen", { window: "1h", errorRate: 1e-9 }).add(item);
      }
    }, /max-filter-bytes/);
  }
});

testEachClient("a sharded filter stores its shard count", async (client, deployment) => {
  const items = createItems(300);
  const seen = new ShardedBloomFilter(client, "seen", {
    shardCount: 16,
    errorRate: 1e-8,
    capacity: 1000,
  });
  assert(!(await seen.containsMany(items)).includes(true));
  assert.equal(await deployment.getKeyCount(), 0);
  assert((await seen.addMany(items.slice(0, 200))).every(Boolean));
  assert.deepEqual(
    await seen.addMany(items),
    items.map((_, index) => index >= 200),
  );
  assert.equal(
    (await new ShardedBloomFilter(client, "seen").containsMany([...items, "x"])).indexOf(false),
    300,
  );
  await assert.rejects(
    new ShardedBloomFilter(client, "seen", { shardCount: 8 }).contains("a"),
    /has 16 shards, but shardCount is 8/,
  );
  await assert.rejects(new ShardedBloomFilter(client, "missing").contains("a"), /does not exist/);
});

testEachClient(
  "a sharded filter has Python's keys, and follows a replacement",
  async (client, deployment) => {
    const [reader, writer] = [0, 1].map(
      () => new ShardedBloomFilter(client, "seen", { shardCount: 1000 }),
    );
    await writer.addMany(Object.keys(SHARD_KEYS));
    assert(await reader.contains("a"));
    // The steps of `bloomgate load --replace --shards 1`.
    await deployment.query("BF.ADD", "seen:1:next:0", "new");
    await deployment.query("SET", "seen", "1:next");
    for (const [item, key] of Object.entries(SHARD_KEYS)) {
      assert.equal(await deployment.query("BF.EXISTS", key, item), 1);
      await deployment.query("DEL", key);
    }
    assert(await writer.add("added"));
    assert.deepEqual(await reader.containsMany(["a", "new", "added"]), [false, true, true]);
    assert.equal(await deployment.getKeyCount(), 2);
  },
  ["cluster"],
);

testEachClient(
  "each bulk format sends each item's own bytes",
  async (client, deployment) => {
    const lists = [
      ["abcde", "fghij"],
      ["ééé", "üüü"],
      ["ñññ", "abcdef"],
      ["я", "g"],
      ["", ""],
      ["NOCR", "EATE"],
      ["h".repeat(128), "i"],
      ["j\ud83d", "\ude00k"],
      [Buffer.from("lm"), "ö"],
    ];
    for (const items of lists) {
      await deployment.reset();
      const seen = new BloomFilter(client, "seen");
      await seen.addMany(items);
      for (const item of items)
        assert.equal(await deployment.query("BF.EXISTS", "seen", String(item)), 1);
      assert.deepEqual(
        await seen.containsMany(items),
        items.map(() => true),
      );
    }
  },
  ["standalone"],
);

testEachClient(
  "a sharded filter without the window is an error",
  async (client) => {
    await new ShardedBloomFilter(client, "seen", { shardCount: 1 }).add("a");
    await assert.rejects(
      new ShardedBloomFilter(client, "seen", { window: "1h" }).add("b"),
      /WINDOW/,
    );
  },
  ["standalone"],
);

test("a shard that is created during a replacement is deleted", async (context) => {
  const deployment = await getDeployment("standalone");
  const client = await connectClient(context, deployment, VARIANTS[0]);
  const sendCommand = client.sendCommand.bind(client);
  client.sendCommand = async (args: string[], options: unknown) => {
    if (args[0] === "BF.INSERT") await deployment.query("SET", "seen", "1:next");
    return sendCommand(args, options);
  };
  assert(await new ShardedBloomFilter(client, "seen", { shardCount: 1 }).add("a"));
  assert(await new ShardedBloomFilter(client, "seen").contains("a"));
  assert.equal(await deployment.getKeyCount(), 2);
});
