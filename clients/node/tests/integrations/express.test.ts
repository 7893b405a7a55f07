import assert from "node:assert/strict";
import { once } from "node:events";
import type { AddressInfo } from "node:net";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import express from "express";
import { createRateLimit, type ExpressOptions } from "../../src/express.ts";
import { testEachClient } from "../clients.ts";
import { HOST, waitUntil } from "../servers.ts";

/** Starts an application that responds with the status in the path. By default it allows 2 an hour. */
async function startApp(
  context: TestContext,
  client: any,
  ...optionSets: Partial<ExpressOptions>[]
) {
  const limiters = optionSets.map((options) =>
    createRateLimit(client, { prefix: "rl:", windowMs: 3_600_000, limit: 2, ...options }),
  );
  const app = express().get("/:status", ...limiters, (request, response) => {
    response.sendStatus(Number(request.params.status));
  });
  const server = app.set("env", "test").listen(0, HOST);
  context.after(() => server.close().closeAllConnections());
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  const get = (status = 200, headers = {}) =>
    fetch(`http://${HOST}:${port}/${status}`, { headers });
  return { limiter: limiters[0], get };
}

testEachClient(
  "Express responds with 429 and an exact Retry-After",
  async (client, deployment, context) => {
    const { limiter, get } = await startApp(context, client, {});
    assert.equal((await get()).headers.get("X-RateLimit-Remaining"), "1");
    assert.equal((await get()).status, 200);
    // The lockout makes the retry time differ from the window.
    await deployment.query("RL.BLOCK", `rl:${HOST}`, "2h");
    const denial = await get();
    const retryAfterMs = (await deployment.query("RL.PEEK", `rl:${HOST}`, "1h", 2, "WITHINFO"))[2];
    const retryAfter = Number(denial.headers.get("Retry-After"));
    assert(
      denial.status === 429 && retryAfter >= Math.floor(retryAfterMs / 1000) && retryAfter <= 7200,
    );
    await deployment.query("RL.UNBLOCK", `rl:${HOST}`);
    assert.equal((await limiter.getKey(HOST))?.totalHits, 2);
    await limiter.resetKey(HOST);
    assert.equal((await get()).status, 200);
  },
);

testEachClient(
  "Express takes a function as limit, and keeps skip and its proxy validations",
  async (client, _, context) => {
    const errorCodes: string[] = [];
    const { get } = await startApp(context, client, {
      limit: async (request) => Number(request.get("X-Limit") ?? 0),
      skip: (request) => request.path === "/204",
      logger: { error: (error: any) => errorCodes.push(error.code), warn() {} },
    });
    const statuses = [];
    for (const limit of ["1", "1", "3", "0"]) {
      statuses.push((await get(200, { "X-Limit": limit, "X-Forwarded-For": "192.0.2.1" })).status);
    }
    assert.deepEqual([...statuses, (await get(204)).status], [200, 429, 200, 429, 204]);
    assert.deepEqual(errorCodes, ["ERR_ERL_UNEXPECTED_X_FORWARDED_FOR"]);
  },
  ["standalone"],
);

testEachClient(
  "Express refunds each request's own charge, on each limiter",
  async (client, deployment, context) => {
    const { get } = await startApp(
      context,
      client,
      { prefix: "failed:", limit: 100, skipSuccessfulRequests: true },
      { prefix: "paid:", limit: 40, skipFailedRequests: true },
    );
    await Promise.all(Array.from({ length: 40 }, (_, index) => get(index % 4 ? 200 : 500)));
    const getUsage = async () =>
      String(await deployment.getUsage([`failed:${HOST}`, `paid:${HOST}`]));
    await waitUntil(async () => (await getUsage()) === "10,30");
    // A denial counts as a failure, and must not refund the charge of another request.
    await deployment.query("RL.BLOCK", `paid:${HOST}`, "1h");
    assert.equal((await get()).status, 429);
    await deployment.query("RL.UNBLOCK", `paid:${HOST}`);
    await sleep(50);
    assert.equal(await getUsage(), "11,30");
  },
  ["standalone"],
);

testEachClient(
  "Express applies passOnStoreError",
  async (client, deployment, context) => {
    await deployment.query("SET", `rl:${HOST}`, "another type");
    const logger = { error() {}, warn() {} };
    for (const [passOnStoreError, status] of [
      [false, 500],
      [true, 200],
    ] as const) {
      assert.equal(
        (await (await startApp(context, client, { passOnStoreError, logger })).get()).status,
        status,
      );
    }
  },
  ["standalone"],
);
