// The arguments and results of `RateLimiter`.

export type ErrorMode = "throw" | "allow" | "deny";

/** A key with its own rules or policy. Without either, it has those of the `RateLimiter`. */
export interface Limit {
  key: string;
  rules?: string;
  policy?: string;
  /** A fixed cost, such as 1 for a request count. By default the cost is that of the call. */
  cost?: number;
}

/** A key, a limit, or limits from narrowest to widest, of which all are charged or none. */
export type Target = string | Limit | readonly Limit[];

export class RateLimitResult {
  allowed: boolean;
  remaining: number;
  /** The time until the same call passes: 0 if allowed, infinite if the cost exceeds a limit. */
  retryAfterMs: number;
  /** The time until `remaining` next rises, or 0. */
  refillAfterMs: number;
  /** The key that denied the call, or else the one with the least `remaining`. */
  key: string;
  /** The failure, if `onError` made the decision instead of the server. */
  error: Error | undefined;

  /** `info` is a reply in the format of WITHINFO. */
  constructor(info: readonly unknown[], key: string, error?: Error) {
    const retryAfterMs = Number(info[2]);
    this.allowed = Number(info[0]) !== 0;
    this.remaining = Number(info[1]);
    this.retryAfterMs = retryAfterMs < 0 ? Infinity : retryAfterMs;
    this.refillAfterMs = Number(info[3]);
    this.key = key;
    this.error = error;
  }

  /** The HTTP headers `RateLimit` and, after a denial, `Retry-After`. Times round up. */
  toHeaders(): Record<string, string> {
    if (this.error) return {};
    const headers: Record<string, string> = {
      RateLimit: `"default";r=${this.remaining};t=${Math.ceil(this.refillAfterMs / 1000)}`,
    };
    if (this.retryAfterMs > 0 && this.retryAfterMs < Infinity) {
      headers["Retry-After"] = String(Math.ceil(this.retryAfterMs / 1000));
    }
    return headers;
  }
}

/** `reserve` was denied. */
export class RateLimitExceededError extends Error {
  override name = "RateLimitExceededError";
  readonly result: RateLimitResult;

  constructor(result: RateLimitResult) {
    const key = JSON.stringify(result.key);
    let message = `rate limit of ${key} exceeded: retry after ${result.retryAfterMs} ms`;
    if (result.retryAfterMs === Infinity) message = `the cost exceeds a limit of ${key}`;
    if (result.error) message = `denied by onError for ${key}: ${result.error.message}`;
    super(message);
    this.result = result;
  }
}

/** An admitted call. Set `cost` to its actual cost before the callback returns. */
export class Reservation {
  readonly result: RateLimitResult;
  #cost: number;

  constructor(result: RateLimitResult, cost: number) {
    this.result = result;
    this.#cost = cost;
  }

  get cost(): number {
    return this.#cost;
  }

  set cost(cost: number) {
    this.#cost = validateCost(cost);
  }
}

export function validateCost(cost: number): number {
  if (!Number.isInteger(cost) || cost < 0 || cost > 2 ** 53) {
    throw new RangeError(`cost must be an integer from 0 to 2 ** 53, got ${cost}`);
  }
  return cost;
}
