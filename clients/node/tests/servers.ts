// Servers on loopback: REDIS_SERVER with the library BLOOMGATE_MODULE.

import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createClient } from "redis";

export const HOST = "127.0.0.1";
export const PROJECT_DIRECTORY = resolve(import.meta.dirname, "../../..");
const LIBRARY_SUFFIX = process.platform === "darwin" ? "dylib" : "so";
const MODULE_PATH =
  process.env.BLOOMGATE_MODULE ||
  `${PROJECT_DIRECTORY}/target/release/libbloomgate.${LIBRARY_SUFFIX}`;
const CLUSTER_BUS_OFFSET = 10_000;

export type Topology = "standalone" | "cluster" | "sentinel";

export async function waitUntil(condition: () => unknown, timeoutMs = 60_000): Promise<void> {
  const deadline = Date.now() + timeoutMs;
  while (!(await condition())) {
    assert(Date.now() < deadline, `the condition was false for ${timeoutMs} ms`);
    await sleep(20);
  }
}

async function isPortFree(port: number): Promise<boolean> {
  const listener = createServer().listen(port, HOST);
  return once(listener, "listening").then(
    () => once(listener.close(), "close").then(() => true),
    () => false,
  );
}

/** A port that is free, as is its cluster bus port. Both are below the ephemeral range. */
async function findFreePort(): Promise<number> {
  const port = randomInt(12_000, 22_000);
  const isFree = (await isPortFree(port)) && (await isPortFree(port + CLUSTER_BUS_OFFSET));
  return isFree ? port : findFreePort();
}

export class Server {
  readonly topology: Topology;
  readonly port: number;
  readonly process: ChildProcess;
  readonly #client;
  readonly #directory = mkdtempSync(`${tmpdir()}/bloomgate-`);

  private constructor(port: number, config: string, isSentinel: boolean) {
    this.topology = isSentinel ? "sentinel" : "standalone";
    this.port = port;
    const base = `bind ${HOST}\nport ${port}\ndir "${this.#directory}"\nlogfile log`;
    writeFileSync(`${this.#directory}/conf`, `${base}\n${config}\n`);
    const args = [`${this.#directory}/conf`, ...(isSentinel ? ["--sentinel"] : [])];
    this.process = spawn(process.env.REDIS_SERVER || "redis-server", args, { stdio: "inherit" });
    const socket = { host: HOST, port, reconnectStrategy: 20 };
    this.#client = createClient({ RESP: 2, socket }).on("error", () => {});
  }

  static async start({
    config = "",
    module = MODULE_PATH,
    moduleArgs = "",
    isSentinel = false,
  } = {}): Promise<Server> {
    const port = await findFreePort();
    if (!isSentinel) {
      config += `\nloadmodule "${resolve(module)}" ${moduleArgs}\nsave ""\nrepl-diskless-sync-delay 0`;
    }
    const server = new Server(
      port,
      config.replace("{busPort}", `${port + CLUSTER_BUS_OFFSET}`),
      isSentinel,
    );
    await Promise.race([server.#client.connect(), once(server.process, "exit")]);
    if (server.process.exitCode !== null) {
      const log = readFileSync(`${server.#directory}/log`, "utf8");
      server[Symbol.dispose]();
      assert.fail(log);
    }
    return server;
  }

  query(...args: (string | number)[]): Promise<any> {
    return this.#client.sendCommand(args.map(String));
  }

  async getInfoNumber(section: string, prefix: string): Promise<number> {
    return Number(
      new RegExp(`${prefix}(\\d+)`, "i").exec(await this.query("INFO", section))?.[1] ?? 0,
    );
  }

  [Symbol.dispose](): void {
    if (this.#client.isOpen) this.#client.destroy();
    this.process.kill("SIGKILL");
    rmSync(this.#directory, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** A standalone server, a cluster or a Sentinel, whose clients connect through proxies. */
export class Deployment {
  readonly topology: Topology;
  readonly servers: Server[] = [];
  port = 0;
  droppedCount = 0;
  readonly #resources = new DisposableStack();
  #shouldDropReply = (_request: Buffer) => false;

  private constructor(topology: Topology) {
    this.topology = topology;
  }

  static async start(topology: Topology): Promise<Deployment> {
    const deployment = new Deployment(topology);
    for (let count = topology === "cluster" ? 3 : 1; count > 0; count--)
      await deployment.#startServer();
    if (topology === "cluster") await deployment.#formCluster();
    if (topology === "sentinel") {
      const config = `sentinel monitor main ${HOST} ${deployment.port} 1`;
      deployment.port = deployment.#resources.use(
        await Server.start({ config, isSentinel: true }),
      ).port;
    }
    return deployment;
  }

  async #startServer(): Promise<void> {
    const serverIndex = this.servers.length;
    const proxy = createServer({ noDelay: true }, (client) => {
      const upstream = connect({ host: HOST, port: this.servers[serverIndex].port, noDelay: true });
      let isDropping = false;
      client
        .on("data", (data: Buffer) => (isDropping ||= this.#shouldDropReply(data)))
        .pipe(upstream);
      upstream.on("data", (data) => (isDropping ? client.destroy() : client.write(data)));
      client.on("error", () => {}).on("close", () => upstream.end());
      upstream.on("error", () => {}).on("close", () => client.destroy());
    });
    await once(proxy.listen(0, HOST), "listening");
    this.#resources.defer(() => proxy.close());
    const { port } = proxy.address() as AddressInfo;
    this.port ||= port;
    const clusterConfig = `cluster-enabled yes\ncluster-announce-ip ${HOST}\ncluster-announce-port ${port}\ncluster-announce-bus-port {busPort}`;
    const config = this.topology === "cluster" ? clusterConfig : "";
    this.servers.push(this.#resources.use(await Server.start({ config })));
  }

  async #formCluster(): Promise<void> {
    for (const [index, server] of this.servers.entries()) {
      const slots = [...Array(16_384).keys()].filter(
        (slot) => Math.floor((slot * 3) / 16_384) === index,
      );
      await server.query("CLUSTER", "ADDSLOTS", ...slots);
      await server.query("CLUSTER", "SET-CONFIG-EPOCH", index + 1);
    }
    for (const [index, server] of this.servers.entries()) {
      await server.query("CLUSTER", "MEET", HOST, this.servers.at(index - 1)!.port);
    }
    for (const server of this.servers) {
      await waitUntil(async () =>
        (await server.query("CLUSTER", "INFO")).includes("cluster_state:ok"),
      );
    }
  }

  async reset(): Promise<void> {
    this.dropReplies("", 0);
    for (const server of this.servers) {
      await Promise.all([server.query("FLUSHALL"), server.query("CONFIG", "RESETSTAT")]);
    }
  }

  /** Drops the reply of every `interval`th write that contains `text`. */
  dropReplies(text: string, interval: number): void {
    let writeCount = (this.droppedCount = 0);
    this.#shouldDropReply = (request) => {
      const isDropped = interval > 0 && request.includes(text) && ++writeCount % interval === 1;
      this.droppedCount += Number(isDropped);
      return isDropped;
    };
  }

  /** Runs a command with a key on the server that has its slot. */
  query(...args: (string | number)[]): Promise<any> {
    return Promise.any(this.servers.map((server) => server.query(...args)));
  }

  async #sumInfo(section: string, prefix: string): Promise<number> {
    const counts = await Promise.all(
      this.servers.map((server) => server.getInfoNumber(section, prefix)),
    );
    return counts.reduce((sum, count) => sum + count);
  }

  getCallCount(command: string): Promise<number> {
    return this.#sumInfo("commandstats", `cmdstat_${command}:calls=`);
  }

  getWaiterCount(): Promise<number> {
    return this.#sumInfo("clients", "\nblocked_clients:");
  }

  getKeyCount(): Promise<number> {
    return this.#sumInfo("keyspace", "keys=");
  }

  getUsage(keys: string[], rule = "1h"): Promise<number[]> {
    return Promise.all(
      keys.map(async (key) => 1e9 - (await this.query("RL.PEEK", key, rule, 1e9, "WITHINFO"))[1]),
    );
  }

  [Symbol.dispose](): void {
    this.#resources.dispose();
  }
}
