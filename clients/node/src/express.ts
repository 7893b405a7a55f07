// express-rate-limit with an exact sliding window.

import { AsyncLocalStorage } from "node:async_hooks";
import {
  type Options,
  rateLimit,
  type RateLimitRequestHandler,
  type Store,
} from "express-rate-limit";
import type { RedisClient } from "./driver.ts";
import { type LimiterOptions, RateLimiter } from "./limiter.ts";

export interface ExpressOptions
  extends Partial<Omit<Options, "store" | "max">>, Pick<LimiterOptions, "commandTimeoutMs"> {
  /** The start of each key. Each middleware needs its own. */
  prefix: string;
}

/** A store gets only the key, so the rest of a request's state is in its async context. */
interface RequestState {
  getLimit(): number | Promise<number>;
  limit?: number;
  refund?(): Promise<void>;
}

/** The middleware of express-rate-limit, with its options and a store on `client`. */
export function createRateLimit(
  client: RedisClient,
  options: ExpressOptions,
): RateLimitRequestHandler {
  const { prefix, commandTimeoutMs, limit = 5, windowMs = 60_000, ...otherOptions } = options;
  if (typeof prefix !== "string")
    throw new TypeError(`prefix must be a string, got ${typeof prefix}`);
  const limiter = new RateLimiter(client, { commandTimeoutMs });
  const requestState = new AsyncLocalStorage<RequestState>();
  const buildLimit = (key: string, maxCount: number) => ({
    key: prefix + key,
    rules: `${windowMs}ms ${maxCount}`,
  });
  const buildUsage = (totalHits: number, resetAfterMs: number) => ({
    totalHits,
    resetTime: new Date(Date.now() + resetAfterMs),
  });

  const store: Store = {
    prefix,
    async increment(key) {
      const state = requestState.getStore()!;
      state.limit = await state.getLimit();
      const target = buildLimit(key, state.limit);
      const [result, refund] =
        options.skipSuccessfulRequests || options.skipFailedRequests
          ? await limiter.chargeRefundably(target)
          : [await limiter.allow(target)];
      state.refund = refund;
      // The middleware refunds nothing after `resetTime`, so that must be when this charge expires.
      return result.allowed
        ? buildUsage(state.limit - result.remaining, windowMs)
        : buildUsage(
            state.limit + 1,
            result.retryAfterMs < Infinity ? result.retryAfterMs : windowMs,
          );
    },
    decrement: () => requestState.getStore()?.refund?.(),
    async get(key) {
      // Without a request the limit is unknown, and the usage does not depend on it.
      const result = await limiter.peek(buildLimit(key, 2 ** 32));
      return buildUsage(2 ** 32 - result.remaining, result.refillAfterMs);
    },
    resetKey: (key) => limiter.reset(prefix + key),
  };

  const middleware = rateLimit({
    ...otherOptions,
    windowMs,
    store,
    limit: () => requestState.getStore()!.limit!,
  });
  const handleRequest = (...[request, response, next]: Parameters<RateLimitRequestHandler>) => {
    const getLimit = () => (typeof limit === "function" ? limit(request, response) : limit);
    return requestState.run({ getLimit }, middleware, request, response, next);
  };
  return Object.assign(handleRequest, { resetKey: middleware.resetKey, getKey: middleware.getKey });
}
