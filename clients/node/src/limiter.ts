// `RateLimiter`. The server makes every decision.

import { DenialCache } from "./denial-cache.ts";
import { type Args, createDriver, type Driver, type RedisClient, resolveKey } from "./driver.ts";
import { isSplitByMigration, isUnavailable } from "./errors.ts";
import { handleError, type KeyLimit, Lease, type LeaseSettings } from "./lease.ts";
import {
  type ErrorMode,
  type Limit,
  RateLimitExceededError,
  RateLimitResult,
  Reservation,
  type Target,
  validateCost,
} from "./result.ts";
import { type Rules, Transport } from "./transport.ts";

/** How long RL.MALLOW is skipped for rules that it rejected. A reload can change a policy. */
const CONCURRENT_RULE_CACHE_MS = 10_000;
const MAX_UNBATCHED_RULES = 10_000;
const CONCURRENT_RULE_ERROR = "RL.MALLOW takes no CONCURRENT rule";
/** Two of these must fit in the 32-bit delay of a timer. */
const MAX_DURATION_MS = 1e9;

export interface LimiterOptions {
  /** Rules in the syntax of RL.ALLOW, such as "1s 10 MONTH 5000 TZ Asia/Tokyo". */
  rules?: string;
  /** A policy of the server's definitions file, instead of `rules`. */
  policy?: string;
  /** The outcome while the server is unavailable or out of memory. The default is "throw". */
  onError?: ErrorMode;
  /** The time for one round trip, including the Redis client's retries. The default is 5000. */
  commandTimeoutMs?: number;
  /** The time until a crashed process loses its reservation's slot. The default is 60000. */
  leaseMs?: number;
}

export interface ReserveOptions {
  /** The estimated cost. The default is 1. */
  cost?: number;
  /** How long to wait until the call fits. The default is 0. */
  timeoutMs?: number;
  /** Aborts the call until it is admitted. Nothing is then charged. */
  signal?: AbortSignal;
}

function parseRules({ rules, policy }: Pick<Limit, "rules" | "policy">): Rules | undefined {
  if (rules !== undefined && policy !== undefined) {
    throw new TypeError(`give rules or policy, not both: got "${rules}" and "${policy}"`);
  }
  const args = policy === undefined ? rules?.match(/\S+/g) : ["POLICY", policy];
  if (policy === undefined && args?.some((arg) => arg.toUpperCase() === "FORCE")) {
    throw new TypeError(`rules must not contain FORCE, got "${rules}"`);
  }
  return args ? { args, text: args.join(" ") } : undefined;
}

function validateDuration(name: string, milliseconds: number): number {
  if (typeof milliseconds === "number" && milliseconds > 0 && milliseconds <= MAX_DURATION_MS) {
    return milliseconds;
  }
  throw new RangeError(
    `${name} must be above 0 and at most ${MAX_DURATION_MS}, got ${milliseconds}`,
  );
}

/** Rate limits on `client`. Create one for each process, so that concurrent calls are batched. */
export class RateLimiter {
  readonly #settings: LeaseSettings;
  readonly #driver: Driver;
  readonly #rules: Rules | undefined;
  readonly #denials = new DenialCache();
  readonly #unbatchedUntil = new Map<string, number>();

  constructor(client: RedisClient, options: LimiterOptions = {}) {
    const { onError = "throw", commandTimeoutMs = 5000, leaseMs = 60_000 } = options;
    if (!["throw", "allow", "deny"].includes(onError)) {
      throw new RangeError(`onError must be "throw", "allow" or "deny", got ${onError}`);
    }
    const driver = createDriver(client);
    const transport = new Transport(driver, validateDuration("commandTimeoutMs", commandTimeoutMs));
    this.#settings = { transport, onError, leaseMs: validateDuration("leaseMs", leaseMs) };
    this.#driver = driver;
    this.#rules = parseRules(options);
  }

  /** Charges `cost` if it fits every rule. */
  async allow(target: Target, cost = 1): Promise<RateLimitResult> {
    const limits = this.#resolveTarget(target, cost);
    const [limit] = limits;
    const now = performance.now();
    if (limits.length === 1 && (this.#unbatchedUntil.get(limit.rules.text) ?? 0) <= now) {
      const cachedDenial = this.#denials.get(limit, now);
      if (cachedDenial) return cachedDenial;
      try {
        const [reply, index] = this.#settings.transport.charge(limit.key, limit.rules, limit.cost);
        const info = ((await reply) as unknown[][])[index];
        const result = new RateLimitResult(info, limit.name);
        if (!result.allowed) this.#denials.add(limit, info, now);
        return result;
      } catch (error) {
        if (isUnavailable(error) && !isSplitByMigration(error)) {
          return handleError(this.#settings.onError, error, limit.name);
        }
        // The batch changed nothing. Its error may be another call's, so decide alone.
        if (String(error).includes(CONCURRENT_RULE_ERROR)) {
          if (this.#unbatchedUntil.size >= MAX_UNBATCHED_RULES) this.#unbatchedUntil.clear();
          this.#unbatchedUntil.set(limit.rules.text, now + CONCURRENT_RULE_CACHE_MS);
        }
      }
    }
    const lease = new Lease(this.#settings);
    const result = await lease.acquire(limits);
    if (result.allowed) await lease.release();
    return result;
  }

  /**
   * Charges the estimate `options.cost`, and holds a CONCURRENT slot while `callback` runs.
   * Throws `RateLimitExceededError` if the call is denied. The charge then becomes
   * `reservation.cost`, but after an exception no less than the estimate.
   */
  async reserve<T>(
    target: Target,
    options: ReserveOptions,
    callback: (reservation: Reservation) => T | Promise<T>,
  ): Promise<T> {
    const { cost = 1, timeoutMs = 0, signal } = options;
    const limits = this.#resolveTarget(target, cost);
    if (typeof callback !== "function") {
      throw new TypeError(`callback must be a function, got ${typeof callback}`);
    }
    if (timeoutMs !== 0 && validateDuration("timeoutMs", timeoutMs) && limits.length > 1) {
      throw new RangeError(`timeoutMs requires a single limit, got ${limits.length}`);
    }
    const lease = new Lease(this.#settings);
    const result = await lease.acquire(limits, timeoutMs, signal);
    if (!result.allowed) throw new RateLimitExceededError(result);

    const reservation = new Reservation(result, cost);
    const stopRenewal = lease.startRenewal();
    let hasFailed = true;
    try {
      const value = await callback(reservation);
      hasFailed = false;
      return value;
    } finally {
      // A renewal that arrived after the settlement would be a new charge.
      await stopRenewal();
      await lease.settle(Math.max(reservation.cost, hasFailed ? cost : 0), hasFailed);
    }
  }

  /** Returns what `allow` would decide, without charging. */
  async peek(target: string | Limit, cost = 1): Promise<RateLimitResult> {
    const limit = this.#resolveLimit(target, validateCost(cost));
    const { key, name, rules } = limit;
    const args: Args = ["RL.PEEK", key, ...rules.args, "COST", String(limit.cost), "WITHINFO"];
    return this.#settings.transport.send(key, args).then(
      (info) => new RateLimitResult(info as unknown[], name),
      (error) => handleError(this.#settings.onError, error, name),
    );
  }

  /** Deletes the usage and any lockout of `key`. */
  async reset(key: string): Promise<void> {
    const prefixedKey = resolveKey(this.#driver, key);
    await this.#settings.transport.send(prefixedKey, ["DEL", prefixedKey]);
    this.#denials.clear();
  }

  /**
   * Charges a cost of 1, and returns a function that refunds it.
   * @internal
   */
  async chargeRefundably(limit: Limit): Promise<[RateLimitResult, refund: () => Promise<void>]> {
    const lease = new Lease(this.#settings);
    return [await lease.acquire(this.#resolveTarget(limit, 1)), () => lease.release(0)];
  }

  #resolveTarget(target: Target, cost: number): KeyLimit[] {
    validateCost(cost);
    if (!Array.isArray(target)) return [this.#resolveLimit(target as string | Limit, cost)];
    const limits = target.map((limit) => this.#resolveLimit(limit, cost));
    const names = limits.map((limit) => limit.name);
    if (names.length === 0 || new Set(names).size < names.length) {
      const actual = JSON.stringify(names);
      throw new RangeError(`limits must have at least one key, and no key twice, got ${actual}`);
    }
    return limits;
  }

  #resolveLimit(target: string | Limit, cost: number): KeyLimit {
    const limit: Limit = typeof target === "object" && target ? target : { key: target };
    const key = resolveKey(this.#driver, limit.key);
    const rules = parseRules(limit) ?? this.#rules;
    if (!rules) {
      throw new TypeError(`"${limit.key}" has no rules or policy, and neither has the RateLimiter`);
    }
    const isCostFixed = limit.cost !== undefined;
    return { name: limit.key, key, rules, cost: validateCost(limit.cost ?? cost), isCostFixed };
  }
}
