// Lost replies, unavailable servers, failovers and slot migrations.

import assert from "node:assert/strict";
import { test } from "node:test";
import { BloomFilter, CuckooFilter, RateLimiter, ShardedBloomFilter } from "../src/index.ts";
import { connectClient, testEachClient, VARIANTS } from "./clients.ts";
import { Deployment, HOST, Server, waitUntil } from "./servers.ts";

testEachClient("a call whose reply is lost is charged once", async (client, deployment) => {
  // Some clients resend the call. With the others it fails, and `onError` decides.
  const limiter = new RateLimiter(client, {
    rules: "1h 1000",
    onError: "allow",
    commandTimeoutMs: 30_000,
  });
  for (const command of ["RL.MALLOW", "RL.ALLOW", "RL.SETTLEALL"]) {
    deployment.dropReplies(command, 1000);
    assert((await limiter.allow("single", 2)).allowed);
    await limiter.reserve("reserved", { cost: 10 }, (reservation) => {
      if (command === "RL.SETTLEALL") reservation.cost = 30;
    });
    assert.equal(deployment.droppedCount, 1);
    await waitUntil(async () => !(await limiter.peek("reserved")).error);
  }
  assert.deepEqual(await deployment.getUsage(["single", "reserved"]), [6, 50]);
});

testEachClient("an add whose reply is lost throws", async (client, deployment) => {
  const options = { errorRate: 1e-8, shardCount: 1 };
  const filterClasses = [BloomFilter, CuckooFilter, ShardedBloomFilter];
  for (const seen of filterClasses.map((type) => new type(client, type.name, options))) {
    await seen.add("first");
    deployment.dropReplies("event:", 1000);
    await assert.rejects(seen.add("event:1"));
    await waitUntil(() => seen.contains("event:1").catch(() => false));
    assert.deepEqual(await seen.addMany(["event:1", "event:2"]), [false, true]);
  }
});

for (const failure of ["killed", "suspended", "full"]) {
  for (const variant of VARIANTS.filter(({ protocol }) => protocol === 3)) {
    test(`onError decides within the timeout (${failure}, ${variant.library})`, async (context) => {
      using server = await Server.start();
      const client = await connectClient(context, server, variant);
      const [throwing, allowing, denying] = (["throw", "allow", "deny"] as const).map(
        (onError) => new RateLimiter(client, { rules: "1h 5", onError, commandTimeoutMs: 300 }),
      );
      await assert.rejects(
        new RateLimiter(client, { rules: "1h many", onError: "allow" }).allow("k"),
        /ERR/,
      );
      if (failure === "full") await server.query("CONFIG", "SET", "maxmemory", 1);
      else server.process.kill(failure === "killed" ? "SIGKILL" : "SIGSTOP");

      const startTime = performance.now();
      await assert.rejects(throwing.allow("k"));
      assert(performance.now() - startTime < 3000);
      const [allowed, denied] = await Promise.all([allowing.allow("k"), denying.allow("k")]);
      assert(allowed.allowed && allowed.error && !denied.allowed && denied.error);
      assert.deepEqual(allowed.toHeaders(), {});
      assert(await allowing.reserve("k", {}, (reservation) => reservation.result.error));
      await assert.rejects(
        denying.reserve("k", { timeoutMs: 60_000 }, String),
        /denied by onError/,
      );
      if (failure === "killed") return;

      if (failure === "full")
        await assert.rejects(new BloomFilter(client, "seen").add("item"), /OOM/);
      server.process.kill("SIGCONT");
      await server.query("CONFIG", "SET", "maxmemory", 0);
      await waitUntil(async () => (await denying.allow("other")).allowed);
    });
  }
}

test("usage and reservations survive a Sentinel failover", async (context) => {
  using primary = await Server.start();
  using replica = await Server.start({ config: `replicaof ${HOST} ${primary.port}` });
  await waitUntil(async () => (await replica.query("INFO")).includes("master_link_status:up"));
  const timeouts =
    "sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000";
  const config = `sentinel monitor main ${HOST} ${primary.port} 1\n${timeouts}`;
  using sentinel = await Server.start({ config, isSentinel: true });
  await waitUntil(async () => (await sentinel.query("SENTINEL", "REPLICAS", "main")).length);

  const calls = VARIANTS.map(async (variant, index) => {
    const client = await connectClient(context, sentinel, variant);
    const limiter = new RateLimiter(client, { rules: "1h 1000", onError: "deny" });
    const seen = new BloomFilter(client, "seen");
    await seen.add("old");
    await limiter.reserve("k", { cost: 10 }, async (reservation) => {
      // The promotion closes the replica's connections, so only the Sentinel is polled.
      await waitUntil(async () => (await sentinel.query("INFO")).includes(`:${replica.port},`));
      await waitUntil(async () => (await limiter.allow("other")).allowed);
      reservation.cost = 25;
    });
    assert.deepEqual(await seen.addMany(["old", `new${index}`]), [false, true]);
    await limiter.reserve("k", { cost: 1, timeoutMs: 60_000 }, String);
  });
  const getUsage = async () =>
    1000 - (await replica.query("RL.PEEK", "k", "1h", 1000, "WITHINFO"))[1];
  await waitUntil(async () => (await getUsage()) === 40);
  primary.process.kill("SIGKILL");
  await Promise.all(calls);
  assert.equal(await getUsage(), 4 * 26);
});

test("calls follow a slot migration", async (context) => {
  using cluster = await Deployment.start("cluster");
  const [source, destination, other] = cluster.servers;
  const [sourceId, destinationId] = await Promise.all(
    [source, destination].map((s) => s.query("CLUSTER", "MYID")),
  );
  const slot = await source.query("CLUSTER", "KEYSLOT", "b");
  const clients = await Promise.all(
    VARIANTS.map((variant) => connectClient(context, cluster, variant)),
  );
  const runCalls = (client: any, key: string) => {
    const limiter = new RateLimiter(client, { rules: "1h 1" });
    return Promise.all([
      new BloomFilter(client, `${key}:filter`).add("item"),
      limiter.allow(`${key}:allow`).then((result) => result.allowed),
      limiter
        .reserve(`${key}:wait`, { timeoutMs: 100 }, () => true)
        .catch((error) => error.result.allowed),
    ]);
  };
  await source.query("RL.ALLOW", "{b}old", "1h", 1);
  await destination.query("CLUSTER", "SETSLOT", slot, "IMPORTING", sourceId);
  await source.query("CLUSTER", "SETSLOT", slot, "MIGRATING", destinationId);
  for (const [index, client] of clients.entries()) {
    assert.deepEqual(await runCalls(client, `{b}during:${index}`), [true, true, true]);
  }
  // A batch with a key on each node gets TRYAGAIN.
  for (const client of clients) {
    const limiter = new RateLimiter(client, { rules: "1h 0", onError: "allow" });
    const results = await Promise.all(["{b}old", "{b}new"].map((key) => limiter.allow(key)));
    for (const result of results)
      assert.deepEqual([result.allowed, result.error], [false, undefined]);
  }
  await source.query("DEL", "{b}old");
  for (const server of [destination, source, other])
    await server.query("CLUSTER", "SETSLOT", slot, "NODE", destinationId);
  for (const [index, client] of clients.entries()) {
    assert.deepEqual(await runCalls(client, `{b}after:${index}`), [true, true, true]);
    assert.deepEqual(await runCalls(client, `{b}during:${index}`), [false, false, false]);
  }
});
