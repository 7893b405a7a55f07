import assert from "node:assert/strict";
import { mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { RateLimiter, RateLimitExceededError } from "../src/index.ts";
import { connectClient, getDeployment, testEachClient, VARIANTS } from "./clients.ts";
import { Server, waitUntil } from "./servers.ts";

testEachClient("allow, peek and reset", async (client) => {
  const limiter = new RateLimiter(client, { rules: "1h 5" });
  const first = await limiter.allow("k", 3);
  assert.deepEqual(
    [first.allowed, first.remaining, first.retryAfterMs, first.key],
    [true, 2, 0, "k"],
  );
  assert.deepEqual(first.toHeaders(), { RateLimit: '"default";r=2;t=3600' });
  const denial = await limiter.allow("k", 3);
  assert(!denial.allowed && !denial.error && denial.retryAfterMs > 3_500_000);
  assert.equal(denial.toHeaders()["Retry-After"], String(Math.ceil(denial.retryAfterMs / 1000)));
  assert.equal((await limiter.peek("k", 2)).remaining, 2);
  for (const impossible of [await limiter.allow("k", 6), await limiter.allow("k", 6)]) {
    assert(impossible.retryAfterMs === Infinity && !("Retry-After" in impossible.toHeaders()));
  }
  await limiter.reset("k");
  assert((await limiter.allow("k", 3)).allowed);
});

testEachClient("concurrent calls are batched and exact", async (client, deployment) => {
  const limiter = new RateLimiter(client, { rules: "1h 100" });
  const calls = Array.from({ length: 600 }, (_, index) =>
    limiter.allow(`k${index % 3}`, 1 + (index % 3)),
  );
  const admitted = Object.groupBy(
    (await Promise.all(calls)).filter((r) => r.allowed),
    (r) => r.key,
  );
  assert.deepEqual(
    Object.values(admitted).map((results) => results!.length),
    [100, 50, 33],
  );
  assert.deepEqual(await deployment.getUsage(["k0", "k1", "k2"]), [100, 100, 99]);
  assert.equal(await deployment.getCallCount("RL.MALLOW"), 3);
});

testEachClient(
  "a batch's id lasts for the command timeout and 5 s",
  async (client, deployment) => {
    for (const commandTimeoutMs of [5000, 600_000]) {
      await deployment.reset();
      // The id is the only reason for the key to exist, so the key's TTL shows the lease.
      await new RateLimiter(client, { rules: "1ms 5", commandTimeoutMs }).allow("k");
      const margin = (await deployment.query("PTTL", "k")) - commandTimeoutMs;
      assert(margin > 0 && margin < 20_000, `margin: ${margin} ms`);
    }
  },
  ["standalone"],
);

testEachClient("an error affects only its own call in a batch", async (client, deployment) => {
  await deployment.query("SET", "{t}string", "value");
  const limiter = new RateLimiter(client, { rules: "1h 100", onError: "allow" });
  const [result] = await Promise.all([
    limiter.allow("{t}k"),
    assert.rejects(limiter.allow("{t}string"), /WRONGTYPE/),
  ]);
  assert.deepEqual([result.allowed, result.remaining, result.error], [true, 99, undefined]);
});

testEachClient(
  "a denial is cached for its cost, until its retry time and for at most a second",
  async (client, deployment, context) => {
    let now = Math.ceil(performance.now());
    context.mock.method(performance, "now", () => now);
    const limiter = new RateLimiter(client, { rules: "1h 5" });
    await limiter.allow("k", 4);
    const denial = await limiter.allow("k", 2);
    now += 750;
    assert.equal((await limiter.allow("k", 2)).retryAfterMs, denial.retryAfterMs - 750);
    assert.equal(await deployment.getCallCount("RL.MALLOW"), 2);
    assert((await limiter.allow("k", 1)).allowed);
    await deployment.query("DEL", "k");
    now += 250;
    assert((await limiter.allow("k", 2)).allowed);

    const shortLimit = { key: "short", rules: "900ms 1" };
    const [, { retryAfterMs }] = await Promise.all([
      limiter.allow(shortLimit),
      limiter.allow(shortLimit),
    ]);
    await deployment.query("DEL", "short");
    now += retryAfterMs;
    assert((await limiter.allow(shortLimit)).allowed);
  },
  ["standalone"],
);

testEachClient(
  "allow keeps no slot, and does not cache a CONCURRENT denial",
  async (client, deployment) => {
    const limiter = new RateLimiter(client, { rules: "1h 10 CONCURRENT 1" });
    assert((await limiter.allow("k")).allowed && (await limiter.allow("k")).allowed);
    assert(!(await limiter.reserve("k", {}, () => limiter.allow("k"))).allowed);
    assert((await limiter.allow("k")).allowed);
    assert.deepEqual(await deployment.getUsage(["k"]), [4]);
  },
);

test("a policy follows a reload", async (context) => {
  using directory = mkdtempDisposableSync(`${tmpdir()}/bloomgate-`);
  const definitions = `${directory.path}/definitions`;
  writeFileSync(definitions, "policy pro 1h 2\n");
  using server = await Server.start({ moduleArgs: `definitions-file ${definitions}` });
  const limiter = new RateLimiter(await connectClient(context, server, VARIANTS[0]), {
    policy: "pro",
  });
  assert.equal((await limiter.allow("k")).remaining, 1);
  writeFileSync(definitions, "policy pro 1h 9 CONCURRENT 20\n");
  await server.query("BLOOMGATE.RELOAD");
  assert.equal((await limiter.allow("k")).remaining, 7);
  await assert.rejects(limiter.allow({ key: "k", policy: "unknown" }), /policy/);
});

testEachClient(
  "reserve settles the actual cost, except on fixed limits",
  async (client, deployment) => {
    const limiter = new RateLimiter(client, { rules: "1h 100" });
    const limits = [
      { key: "{a}calls", rules: "1h 9 CONCURRENT 1", cost: 1 },
      { key: "{a}tokens" },
      { key: "{b}all" },
    ];
    const keys = limits.map((limit) => limit.key);
    for (const actualCost of [0, 25, 40, 500]) {
      await deployment.reset();
      await limiter.reserve(limits, { cost: 40 }, async (reservation) => {
        assert.deepEqual(await deployment.getUsage(keys, "CONCURRENT"), [1, 1, 1]);
        reservation.cost = actualCost;
      });
      assert.deepEqual(await deployment.getUsage(keys), [1, actualCost, actualCost]);
      assert.deepEqual(await deployment.getUsage(keys, "CONCURRENT"), [0, 0, 0]);
    }
  },
);

testEachClient(
  "the estimate is the minimum after an exception",
  async (client, deployment) => {
    const limiter = new RateLimiter(client, { rules: "1h 100" });
    for (const partialCost of [5, 70]) {
      const call = limiter.reserve(`k${partialCost}`, { cost: 40 }, (reservation) => {
        reservation.cost = partialCost;
        throw new Error("disconnected");
      });
      await assert.rejects(call, /disconnected/);
    }
    assert.deepEqual(await deployment.getUsage(["k5", "k70"]), [40, 70]);
    assert.deepEqual(await deployment.getUsage(["k5", "k70"], "CONCURRENT"), [0, 0]);
  },
  ["standalone"],
);

testEachClient(
  "a request that outlasts its lease renews it and pays its cost",
  async (client, deployment) => {
    const limiter = new RateLimiter(client, { rules: "1h 1000 CONCURRENT 1", leaseMs: 90 });
    await limiter.reserve("k", { cost: 10 }, async (reservation) => {
      await waitUntil(async () => (await deployment.getCallCount("RL.ALLOW")) > 6);
      await waitUntil(async () => (await deployment.getUsage(["k"], "CONCURRENT"))[0] === 1);
      // The event loop is blocked until the lease has expired.
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 150);
      reservation.cost = 900;
    });
    assert.deepEqual(await deployment.getUsage(["k"]), [900]);
  },
  ["standalone"],
);

testEachClient(
  "the excess is charged if the server lost the reservation",
  async (client, deployment) => {
    await new RateLimiter(client, { rules: "1h 100" }).reserve(
      "k",
      { cost: 40 },
      async (reservation) => {
        await deployment.query("DEL", "k");
        reservation.cost = 500;
      },
    );
    assert.deepEqual(await deployment.getUsage(["k"]), [460]);
  },
);

testEachClient(
  "reserve waits for a slot, until its timeout or an abort",
  async (client, deployment) => {
    const limiter = new RateLimiter(client, { rules: "1h 100 CONCURRENT 1" });
    const runJob = (timeoutMs: number, signal?: AbortSignal) =>
      limiter.reserve("k", { cost: 7, timeoutMs, signal }, () =>
        deployment.getUsage(["k"], "CONCURRENT"),
      );
    const waitForWaiters = (count: number) =>
      waitUntil(async () => (await deployment.getWaiterCount()) === count);
    const jobs = await limiter.reserve("k", {}, async () => {
      for (const timeoutMs of [0, 50])
        await assert.rejects(runJob(timeoutMs), RateLimitExceededError);
      const controller = new AbortController();
      const abortedJob = runJob(60_000, controller.signal);
      const waitingJobs = [runJob(60_000), runJob(60_000)];
      await waitForWaiters(3);
      controller.abort();
      await assert.rejects(abortedJob, { name: "AbortError" });
      await waitForWaiters(2);
      return waitingJobs;
    });
    assert.deepEqual(await Promise.all(jobs), [[1], [1]]);
    assert.deepEqual(await deployment.getUsage(["k"]), [15]);
  },
);

testEachClient("an abort at any point leaks no slot", async (client, deployment) => {
  const limiter = new RateLimiter(client, { rules: "CONCURRENT 3", leaseMs: 600_000 });
  for (let index = 0; index < 16; index++) {
    const controller = new AbortController();
    const [target, timeoutMs] = index % 2 ? ["k", 60_000] : [[{ key: "{a}k" }, { key: "k" }], 0];
    const call = limiter.reserve(target, { timeoutMs, signal: controller.signal }, () => {});
    const outcome = call.catch((error) => assert.match(error.name, /AbortError|RateLimitExceeded/));
    if (index > 1) await sleep(index - 2);
    controller.abort();
    await outcome;
  }
  await waitUntil(
    async () => String(await deployment.getUsage(["{a}k", "k"], "CONCURRENT")) === "0,0",
    20_000,
  );
});

testEachClient(
  "limits in different slots never over-admit or starve",
  async (client, deployment) => {
    const limiter = new RateLimiter(client);
    const buildLimits = (tenant: string, index: number) => [
      { key: `key:${tenant}:${index % 4}`, rules: "1h 15" },
      { key: `tenant:${tenant}`, rules: "1h 40" },
      { key: "global", rules: "1h 50" },
    ];
    const tenants = Array.from({ length: 310 }, (_, index) =>
      index % 31 === 30 ? "quiet" : "noisy",
    );
    const results = await Promise.all(
      tenants.map((tenant, index) => limiter.allow(buildLimits(tenant, index))),
    );
    const admitted = Object.groupBy(
      tenants.filter((_, index) => results[index].allowed),
      String,
    );
    assert.deepEqual([admitted.noisy!.length, admitted.quiet!.length], [40, 10]);

    const lateLimits = buildLimits("late", 0);
    assert.equal((await limiter.allow(lateLimits)).key, "global");
    assert.deepEqual(await deployment.getUsage(lateLimits.map((limit) => limit.key)), [0, 0, 50]);
    for (const server of deployment.servers)
      assert.doesNotMatch(
        await server.query("INFO", "commandstats"),
        /rl\.allow:.*rejected_calls=[1-9]/i,
      );
  },
  ["cluster"],
);

test("the client's keyPrefix applies", async (context) => {
  for (const topology of ["standalone", "cluster", "sentinel"] as const) {
    const deployment = await getDeployment(topology);
    for (const variant of VARIANTS) {
      const client = await connectClient(context, deployment, variant, { keyPrefix: "app:" });
      const limiter = new RateLimiter(client, { rules: "1h 5" });
      assert.equal((await limiter.allow("k")).key, "k");
      assert.deepEqual(await deployment.getUsage(["app:k"]), [1]);
      await limiter.reset("k");
    }
  }
});

test("invalid arguments are rejected before any command", async (context) => {
  const deployment = await getDeployment("standalone");
  const client = await connectClient(context, deployment, VARIANTS[0]);
  const limiter: any = new RateLimiter(client, { rules: "1h 5", onError: "allow" });
  const cases: [() => unknown, RegExp][] = [
    [() => limiter.allow("k", -1), /cost must be an integer/],
    [() => limiter.allow("k", 1.5), /cost must be an integer/],
    [() => limiter.allow(undefined), /key must be a string/],
    [() => limiter.allow([]), /at least one key/],
    [() => limiter.allow([{ key: "k" }, { key: "k" }]), /no key twice/],
    [
      () => limiter.reserve([{ key: "a" }, { key: "b" }], { timeoutMs: 1 }, String),
      /a single limit/,
    ],
    [() => limiter.reserve("k", { timeoutMs: -1 }, String), /timeoutMs must be/],
    [() => limiter.reserve("k", {}), /callback must be/],
    [() => new RateLimiter(client).allow("k"), /no rules or policy/],
    [() => new RateLimiter(client, { rules: "1h 5", policy: "pro" }), /not both/],
    [() => new RateLimiter(client, { rules: "1h 5 force" }), /FORCE/],
    [() => new RateLimiter(client, { onError: "ignore" as any }), /onError must be/],
    [() => new RateLimiter("redis://" as any), /client must be/],
  ];
  for (const [call, message] of cases) await assert.rejects(async () => call(), message);
  assert.equal(await deployment.getKeyCount(), 0);
});
