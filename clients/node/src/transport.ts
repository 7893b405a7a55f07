// Sends the limiter's commands under `commandTimeoutMs`, and combines concurrent charges.

import { randomUUID } from "node:crypto";
import calculateSlot from "cluster-key-slot";
import type { Args, DedicatedDriver, Driver } from "./driver.ts";

const MAX_KEYS_PER_COMMAND = 256;
/** A batch's id outlasts the timeout by this time, in which a resent batch reaches the server. */
const RESEND_MARGIN_MS = 5000;
const CONNECTION_IDLE_TIMEOUT_MS = 1000;

/** `text` is `args` joined by spaces, and identifies the rules. */
export interface Rules {
  text: string;
  args: readonly string[];
}

/** The charges that will share one RL.MALLOW. */
interface Batch {
  keys: string[];
  costs: number[];
  reply: PromiseWithResolvers<unknown>;
}

/** Settles as `promise` does, unless `timeoutMs` passes or `signal` aborts first. */
function withTimeout<T>(promise: Promise<T>, timeoutMs: number, signal?: AbortSignal): Promise<T> {
  const result = Promise.withResolvers<T>();
  const timer = setTimeout(
    () => result.reject(new Error(`no reply within ${timeoutMs} ms`)),
    timeoutMs,
  );
  const abort = () => result.reject(signal?.reason);
  signal?.addEventListener("abort", abort);
  promise.then(result.resolve, result.reject);
  return result.promise.finally(() => {
    clearTimeout(timer);
    signal?.removeEventListener("abort", abort);
  });
}

export class Transport {
  readonly #driver: Driver;
  readonly #timeoutMs: number;
  /** The batches that are not yet sent, by rules and then by slot. */
  readonly #batches = new Map<string, Map<number, Batch[]>>();
  readonly #idleConnections = new Map<DedicatedDriver, NodeJS.Timeout>();

  constructor(driver: Driver, timeoutMs: number) {
    this.#driver = driver;
    this.#timeoutMs = timeoutMs;
  }

  /** The cluster slot of `key`, or 0 outside a cluster. */
  getSlot(key: string): number {
    return this.#driver.isCluster ? calculateSlot(key) : 0;
  }

  send(key: string, args: Args, canResend = true): Promise<unknown> {
    const deadline = performance.now() + this.#timeoutMs;
    return withTimeout(this.#driver.send(key, args, { canResend, deadline }), this.#timeoutMs);
  }

  /** Adds a decision to a batch. Returns the batch's reply, and the decision's index in it. */
  charge(key: string, rules: Rules, cost: number): [reply: Promise<unknown>, index: number] {
    const batchesBySlot = this.#batches.getOrInsertComputed(rules.text, () => new Map());
    const slot = this.getSlot(key);
    let batches = batchesBySlot.get(slot);
    if (!batches) {
      // An immediate runs after all the I/O callbacks of this iteration of the event loop.
      if (batchesBySlot.size === 0) setImmediate(this.#flushBatches.bind(this), rules);
      batchesBySlot.set(slot, (batches = []));
    }
    let batch = batches.at(-1);
    if (!batch || batch.keys.length === MAX_KEYS_PER_COMMAND) {
      batches.push((batch = { keys: [], costs: [], reply: Promise.withResolvers() }));
    }
    batch.costs.push(cost);
    return [batch.reply.promise, batch.keys.push(key) - 1];
  }

  #flushBatches(rules: Rules): void {
    const batchesBySlot = this.#batches.get(rules.text)!;
    this.#batches.delete(rules.text);
    for (const batches of batchesBySlot.values()) {
      for (const [index, batch] of batches.entries()) {
        // The second half is a separate write, and so gets a separate reply. The server then
        // decides one half while this process handles the other's results.
        if (2 * index < batches.length) this.#sendBatch(batch, rules);
        else setImmediate(() => this.#sendBatch(batch, rules));
      }
    }
  }

  #sendBatch({ keys, costs, reply }: Batch, rules: Rules): void {
    const costArgs = costs.every((cost) => cost === costs[0])
      ? ["COST", String(costs[0])]
      : ["COSTS", ...costs.map(String)];
    const lease = `${Math.ceil(this.#timeoutMs + RESEND_MARGIN_MS)}ms`;
    const options = [...costArgs, "ID", randomUUID(), "LEASE", lease, "KEEP", "0", "WITHINFO"];
    const args: Args = ["RL.MALLOW", String(keys.length), ...keys, ...rules.args, ...options];
    this.send(keys[0], args).then(reply.resolve, reply.reject);
  }

  /** Sends a command that blocks for up to `waitMs`, on a connection of its own. */
  async sendBlocking(
    key: string,
    args: Args,
    waitMs: number,
    signal?: AbortSignal,
  ): Promise<unknown> {
    const [idleConnection] = this.#idleConnections.keys();
    const connection = idleConnection ?? this.#driver.duplicate();
    clearTimeout(this.#idleConnections.get(connection));
    this.#idleConnections.delete(connection);
    try {
      if (!idleConnection) {
        const ping = connection.send(key, ["PING"], { canResend: true });
        await withTimeout(ping, this.#timeoutMs, signal);
      }
      const reply = connection.send(key, args, { canResend: false });
      const result = await withTimeout(reply, waitMs + this.#timeoutMs, signal);
      const close = () => this.#idleConnections.delete(connection) && connection.close();
      this.#idleConnections.set(connection, setTimeout(close, CONNECTION_IDLE_TIMEOUT_MS));
      return result;
    } catch (error) {
      connection.close();
      throw error;
    }
  }
}
