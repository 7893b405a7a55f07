// One interface over the standalone, Sentinel and cluster clients of node-redis and ioredis.

import type { Cluster, Redis } from "ioredis";
import type { RedisClientType, RedisClusterType, RedisSentinelType } from "redis";
import { isErrorReply } from "./errors.ts";

/** A node-redis client, Sentinel or cluster, or an ioredis `Redis` or `Cluster`. */
export interface RedisClient {
  sendCommand(...args: never[]): unknown;
  duplicate(...args: never[]): unknown;
}

export type Args = [name: string, ...args: (string | Buffer)[]];

export interface SendOptions {
  /** If false, a lost reply is an error even if the client would resend the command. */
  canResend: boolean;
  /** The command is not written after this time, which is that of `performance.now`. */
  deadline?: number;
}

export interface Driver {
  readonly isCluster: boolean;
  /** The client's `keyPrefix`, which neither library applies to a module's commands. */
  readonly keyPrefix: string;
  /** Sends `args` to the primary of `key`. Strings in the reply are buffers. */
  send(key: string, args: Args, options: SendOptions): Promise<unknown>;
  /** Starts a new connection with the client's options. */
  duplicate(): DedicatedDriver;
}

export interface DedicatedDriver {
  send: Driver["send"];
  close(): void;
}

export function createDriver(client: RedisClient): Driver {
  if (typeof client?.sendCommand !== "function" || typeof client.duplicate !== "function") {
    throw new TypeError("client must be a client, Sentinel or cluster of node-redis or ioredis");
  }
  return "defineCommand" in client
    ? createIoredisDriver(client as Redis | Cluster)
    : createNodeRedisDriver(client as NodeRedisClient);
}

/** Returns the error that replaces a write of `args`, if `options` forbid that write. */
function checkWrite(args: Args, options: SendOptions, mayHaveRun: boolean): Error | undefined {
  if (performance.now() > (options.deadline ?? Infinity)) {
    return new Error(`no reply to ${args[0]} before its deadline`);
  }
  if (mayHaveRun && !options.canResend) {
    return new Error(`the connection was lost before the reply to ${args[0]}, which may have run`);
  }
}

/** Returns `key` with the client's `keyPrefix`. */
export function resolveKey(driver: Driver, key: string): string {
  if (typeof key !== "string") throw new TypeError(`a key must be a string, got ${typeof key}`);
  return driver.keyPrefix + key;
}

function ignoreError(): void {}

let ioredisModule: Promise<Pick<typeof import("ioredis"), "Command">> | undefined;
const PING = "*1\r\n$4\r\nPING\r\n";

function createIoredisDriver(client: Redis | Cluster): Driver {
  async function send(key: string, args: Args, options: SendOptions): Promise<unknown> {
    const { Command } = await (ioredisModule ??= import("ioredis"));
    const { promise, resolve, reject } = Promise.withResolvers();
    const command = new Command(args[0], args.slice(1));
    // ioredis does not know where a module's command has its key.
    command.getKeys = () => [key];

    // `autoResendUnfulfilledCommands` applies to the user's whole connection, so this intercepts
    // the serialization that precedes each write. A PING keeps the queue of replies aligned.
    let mayHaveRun = false;
    const serialize = command.toWritable.bind(command);
    command.toWritable = (socket) => {
      const writeError = checkWrite(args, options, mayHaveRun);
      if (writeError) {
        reject(writeError);
        return PING;
      }
      mayHaveRun = true;
      return serialize(socket);
    };
    client.sendCommand(command);
    // `Cluster.sendCommand` has replaced `reject` with its handler of redirections.
    const handleError = command.reject;
    command.reject = (error) => {
      if (isErrorReply(error)) mayHaveRun = false;
      handleError.call(command, error);
    };
    command.promise.then(resolve, reject);
    return promise;
  }

  function duplicate(): DedicatedDriver {
    const timeouts = { commandTimeout: undefined, socketTimeout: undefined };
    const overrides = { enableOfflineQueue: true, ...timeouts };
    const copy = client.isCluster
      ? (client as Cluster).duplicate([], {
          enableOfflineQueue: true,
          redisOptions: { ...(client as Cluster).options.redisOptions, ...timeouts },
        })
      : (client as Redis).duplicate(overrides);
    copy.on("error", ignoreError);
    return { send: createIoredisDriver(copy).send, close: () => copy.disconnect() };
  }

  const keyPrefix = String(client.options.keyPrefix ?? "");
  return { isCluster: client.isCluster, keyPrefix, send, duplicate };
}

type NodeRedisClient = RedisClientType | RedisClusterType | RedisSentinelType;
/** The RESP type `$`, a bulk string. */
const TYPE_MAPPING = { 36: Buffer };

function createNodeRedisDriver(client: NodeRedisClient): Driver {
  async function send(key: string, args: Args, options: SendOptions): Promise<unknown> {
    const commandOptions = options.deadline
      ? {
          typeMapping: TYPE_MAPPING,
          timeout: Math.max(1, Math.ceil(options.deadline - performance.now())),
        }
      : { typeMapping: TYPE_MAPPING };
    if ("masters" in client) return client.sendCommand(key, false, args, commandOptions);
    if (!("getMasterNode" in client)) return client.sendCommand(args, commandOptions);

    // Only the Sentinel client resends, and `maxCommandRediscovers` applies to all its commands.
    // Its `sendCommand` is this call without the guard.
    let mayHaveRun = false;
    return client._execute(false, async (primary) => {
      const writeError = checkWrite(args, options, mayHaveRun);
      if (writeError) throw writeError;
      try {
        return await primary.sendCommand(args, commandOptions);
      } catch (error) {
        mayHaveRun ||= !isErrorReply(error);
        throw error;
      }
    });
  }

  function duplicate(): DedicatedDriver {
    const overrides = "masters" in client ? { minimizeConnections: true } : {};
    const copy = (client as RedisClusterType).duplicate(overrides) as NodeRedisClient;
    (copy as RedisClientType).on("error", ignoreError);
    const connected: Promise<unknown> = copy.connect();
    const driver = createNodeRedisDriver(copy);
    const destroy = async () => copy.isOpen && (await copy.destroy());
    return {
      send: (...args) => connected.then(() => driver.send(...args)),
      close() {
        destroy().catch(ignoreError);
        connected.then(destroy).catch(ignoreError);
      },
    };
  }

  const keyPrefix = String(("keyPrefix" in client ? client.keyPrefix : client._keyPrefix) ?? "");
  return { isCluster: "masters" in client, keyPrefix, send, duplicate };
}
