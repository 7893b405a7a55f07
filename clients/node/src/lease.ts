// One call with an id on one or more keys: its admission, renewal and settlement.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Args } from "./driver.ts";
import { isErrorReply, isUnavailable } from "./errors.ts";
import { type ErrorMode, RateLimitResult } from "./result.ts";
import type { Rules, Transport } from "./transport.ts";

const RENEWALS_PER_LEASE = 3;
const RECONNECT_DELAY_MS = 50;
/** The delay after which the server has seen that an abandoned RL.ACQUIRE disconnected. */
const DISCONNECT_DELAY_MS = 1000;
/** In RL.SETTLEALL, the cost that leaves a charge unchanged. */
const SAME_COST = "-";

/** A validated `Limit`. `name` is the key as the caller gave it. */
export interface KeyLimit {
  name: string;
  key: string;
  rules: Rules;
  cost: number;
  isCostFixed: boolean;
}

type SlotGroup = KeyLimit[];
type SettledCost = number | typeof SAME_COST;

export interface LeaseSettings {
  transport: Transport;
  onError: ErrorMode;
  leaseMs: number;
}

/** Returns the decision of `onError`, or throws `error`. */
export function handleError(onError: ErrorMode, error: unknown, key: string): RateLimitResult {
  if (onError === "throw" || !isUnavailable(error)) throw error;
  return new RateLimitResult([onError === "allow", 0, 0, 0], key, error);
}

/** The longest denial, or else a failure, or else the result with the least remaining. */
function selectResult(results: RateLimitResult[]): RateLimitResult {
  return results.toSorted(
    (a, b) =>
      Number(a.allowed) - Number(b.allowed) ||
      b.retryAfterMs - a.retryAfterMs ||
      Number(!a.error) - Number(!b.error) ||
      a.remaining - b.remaining,
  )[0];
}

function emitWarning(limit: KeyLimit, message: string): void {
  process.emitWarning(`${JSON.stringify(limit.name)}: ${message}`, "BloomgateWarning");
}

export class Lease {
  readonly #settings: LeaseSettings;
  readonly #transport: Transport;
  readonly #id = randomUUID();
  readonly #idArgs: string[];
  readonly #chargedGroups: SlotGroup[] = [];

  constructor(settings: LeaseSettings) {
    this.#settings = settings;
    this.#transport = settings.transport;
    this.#idArgs = ["ID", this.#id, "LEASE", `${Math.ceil(settings.leaseMs)}ms`, "WITHINFO"];
  }

  /** Charges all `limits` or none. Adjacent limits in one slot are charged atomically. */
  async acquire(limits: KeyLimit[], timeoutMs = 0, signal?: AbortSignal): Promise<RateLimitResult> {
    const groups: SlotGroup[] = [];
    const slots = limits.map((limit) => this.#transport.getSlot(limit.key));
    for (const [index, limit] of limits.entries()) {
      if (slots[index] === slots[index - 1]) groups.at(-1)!.push(limit);
      else groups.push([limit]);
    }
    const results = [];
    try {
      signal?.throwIfAborted();
      for (const group of groups) {
        const result = await this.#chargeGroup(group, timeoutMs, signal);
        signal?.throwIfAborted();
        results.push(result);
        if (!result.allowed) {
          await this.release(0);
          break;
        }
      }
    } catch (error) {
      void this.release(0);
      throw error;
    }
    return selectResult(results);
  }

  /** Starts to renew the lease. The returned function stops that, and awaits the last renewal. */
  startRenewal(): () => Promise<void> {
    let renewal: Promise<void> | undefined;
    const timer = setInterval(() => {
      renewal ??= this.#renew().finally(() => (renewal = undefined));
    }, this.#settings.leaseMs / RENEWALS_PER_LEASE).unref();
    return async () => {
      clearInterval(timer);
      await renewal;
    };
  }

  /**
   * Frees the slots, and makes `cost` the charge of each limit without a fixed cost.
   * If the call `hasFailed`, no error replaces its exception.
   */
  async settle(cost: number, hasFailed: boolean): Promise<void> {
    const errors: [unknown, string][] = [];
    for (const group of this.#chargedGroups) {
      await this.#settleGroup(group, cost).catch((error) => {
        emitWarning(group[0], `settling at cost ${cost} failed: ${error}`);
        errors.push([error, group[0].name]);
      });
    }
    if (errors.length > 0 && !hasFailed) handleError(this.#settings.onError, ...errors[0]);
  }

  /** Frees the slots, and makes `cost` the charge of every limit. It does not throw. */
  async release(cost: SettledCost = SAME_COST, groups = this.#chargedGroups): Promise<void> {
    for (const group of groups) {
      await this.#sendSettlement(group, Array(group.length).fill(cost)).catch((error) =>
        emitWarning(group[0], `releasing the charge failed: ${error}`),
      );
    }
  }

  async #chargeGroup(
    group: SlotGroup,
    timeoutMs: number,
    signal?: AbortSignal,
  ): Promise<RateLimitResult> {
    try {
      const result = await (timeoutMs
        ? this.#wait(group[0], timeoutMs, signal)
        : this.#decide(group));
      if (result.allowed) this.#chargedGroups.push(group);
      return result;
    } catch (error) {
      const { onError } = this.#settings;
      if (timeoutMs || !isErrorReply(error)) {
        // The server may have admitted the call. If it runs regardless, its charge stands.
        const willRun = onError === "allow" && isUnavailable(error) && !signal?.aborted;
        void this.#abandon(group, willRun ? SAME_COST : 0, timeoutMs > 0);
      }
      signal?.throwIfAborted();
      return handleError(onError, error, group[0].name);
    }
  }

  async #decide(group: SlotGroup, ...options: string[]): Promise<RateLimitResult> {
    const [{ key, name }] = group;
    const clauses = group.map((limit) => [...limit.rules.args, "COST", String(limit.cost)]);
    if (group.length === 1) {
      const args: Args = ["RL.ALLOW", key, ...clauses[0], ...options, ...this.#idArgs];
      return new RateLimitResult((await this.#transport.send(key, args)) as unknown[], name);
    }
    const args: Args = ["RL.ALLOWALL", String(group.length), ...group.map((limit) => limit.key)];
    args.push(...clauses.flatMap((clause) => ["FOR", ...clause]), ...this.#idArgs);
    const [allowed, , infos] = (await this.#transport.send(key, args)) as [
      unknown,
      unknown,
      unknown[][],
    ];
    const result = selectResult(
      infos.map((info, index) => new RateLimitResult(info, group[index].name)),
    );
    result.allowed = Number(allowed) !== 0;
    return result;
  }

  async #wait(limit: KeyLimit, timeoutMs: number, signal?: AbortSignal): Promise<RateLimitResult> {
    const { key, name, rules, cost } = limit;
    const deadline = performance.now() + timeoutMs;
    for (let waitMs; (waitMs = Math.ceil(deadline - performance.now())) > 0;) {
      const options = ["TIMEOUT", `${waitMs}ms`, "COST", String(cost), ...this.#idArgs];
      try {
        const args: Args = ["RL.ACQUIRE", key, ...rules.args, ...options];
        const info = await this.#transport.sendBlocking(key, args, waitMs, signal);
        return new RateLimitResult(info as unknown[], name);
      } catch (error) {
        if (signal?.aborted || !isUnavailable(error) || error.message.startsWith("OOM "))
          throw error;
      }
      // A write that changes nothing: the client finds the key's primary, or throws.
      await this.#transport.send(key, ["RL.SETTLE", key, randomUUID()]);
      await sleep(RECONNECT_DELAY_MS, undefined, { signal });
    }
    return this.#decide([limit]);
  }

  async #renew(): Promise<void> {
    for (const group of this.#chargedGroups) {
      await this.#decide(group).then(
        (result) =>
          result.allowed || emitWarning(group[0], "the lease expired and was not renewed"),
        (error) => emitWarning(group[0], `renewing the lease failed: ${error}`),
      );
    }
  }

  async #sendSettlement(
    group: SlotGroup,
    costs: SettledCost[],
    canResend = true,
  ): Promise<unknown[]> {
    const keys = group.map((limit) => limit.key);
    const args: Args = [
      "RL.SETTLEALL",
      String(keys.length),
      ...keys,
      this.#id,
      ...costs.map(String),
    ];
    return (await this.#transport.send(keys[0], args, canResend)) as unknown[];
  }

  async #settleGroup(group: SlotGroup, cost: number): Promise<void> {
    const costs = group.map((limit) =>
      limit.isCostFixed || limit.cost === cost ? SAME_COST : cost,
    );
    const isExceeded = (limit: KeyLimit) => !limit.isCostFixed && cost > limit.cost;
    // A reply of 0 means that the server lost the id only if the command was not resent.
    const settledFlags = group.some(isExceeded)
      ? await this.#sendSettlement(group, costs, false).catch(() => undefined)
      : undefined;
    if (!settledFlags) return void (await this.#sendSettlement(group, costs));
    for (const [index, limit] of group.entries()) {
      if (!isExceeded(limit) || Number(settledFlags[index])) continue;
      emitWarning(limit, "the server lost the reservation; charging the excess cost");
      await this.#decide([{ ...limit, cost: cost - limit.cost }], "FORCE");
      await this.#sendSettlement([limit], [SAME_COST]);
    }
  }

  async #abandon(group: SlotGroup, cost: SettledCost, wasBlocking: boolean): Promise<void> {
    await this.release(cost, [group]);
    if (!wasBlocking) return;
    // RL.ACQUIRE used another connection, so the first settlement may have overtaken it.
    await sleep(DISCONNECT_DELAY_MS, undefined, { ref: false });
    await this.release(cost, [group]);
  }
}
