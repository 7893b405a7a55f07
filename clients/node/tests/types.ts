// `tsc` checks that each supported client is a `RedisClient`. This file is not run.

import type { Cluster, Redis } from "ioredis";
import { createClient, createCluster, createSentinel } from "redis";
import type { RedisClient } from "../src/index.ts";

declare const ioredisClients: [Redis, Cluster];
export const clients: RedisClient[] = [
  ...ioredisClients,
  createClient(),
  createClient({ RESP: 2 }),
  createCluster({ rootNodes: [] }),
  createSentinel({ name: "main", sentinelRootNodes: [] }),
];
// @ts-expect-error A URL is not a client.
export const url: RedisClient = "redis://127.0.0.1";
