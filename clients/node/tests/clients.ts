// Runs a test with each Redis client, protocol and topology.

import { once } from "node:events";
import { after, test, type TestContext } from "node:test";
import { Cluster, Redis } from "ioredis";
import { createClient, createCluster, createSentinel } from "redis";
import { Deployment, HOST, type Topology } from "./servers.ts";

export const LIBRARIES = ["node-redis", "ioredis"] as const;
export const VARIANTS = LIBRARIES.flatMap((library) =>
  ([2, 3] as const).map((protocol) => ({ library, protocol })),
);

export async function connectClient(
  context: TestContext,
  { topology, port }: { topology: Topology; port: number },
  { library, protocol }: (typeof VARIANTS)[number],
  options = {},
): Promise<any> {
  const node = { host: HOST, port };
  if (library === "ioredis") {
    const address = topology === "sentinel" ? { sentinels: [node], name: "main" } : node;
    const client =
      topology === "cluster"
        ? new Cluster([node], { redisOptions: { protocol }, ...options })
        : new Redis({ ...address, protocol, ...options });
    context.after(() => client.disconnect());
    await once(
      client.on("error", () => {}),
      "ready",
    );
    return client;
  }
  const common = { RESP: protocol, ...options };
  const client: any = {
    standalone: () => createClient({ socket: node, ...common }),
    cluster: () => createCluster({ rootNodes: [{ socket: node }], ...common }),
    sentinel: () => createSentinel({ name: "main", sentinelRootNodes: [node], ...common }),
  }[topology]();
  context.after(() => client.destroy());
  await client.on("error", () => {}).connect();
  return client;
}

const deployments = new Map<Topology, Promise<Deployment>>();
after(async () => {
  for (const deployment of deployments.values()) (await deployment)[Symbol.dispose]();
});

/** The shared deployment of `topology`, without keys. */
export async function getDeployment(topology: Topology): Promise<Deployment> {
  const deployment = await deployments.getOrInsertComputed(topology, Deployment.start);
  await deployment.reset();
  return deployment;
}

export function testEachClient(
  name: string,
  runTest: (client: any, deployment: Deployment, context: TestContext) => Promise<void>,
  topologies: Topology[] = ["standalone", "cluster", "sentinel"],
): void {
  for (const topology of topologies) {
    for (const variant of VARIANTS) {
      test(`${name} (${topology}, ${variant.library}, RESP${variant.protocol})`, async (context) => {
        const deployment = await getDeployment(topology);
        await runTest(await connectClient(context, deployment, variant), deployment, context);
      });
    }
  }
}
