import type { KeyLimit } from "./lease.ts";
import { RateLimitResult } from "./result.ts";

const MAX_CACHED_DENIALS = 10_000;
const MAX_DENIAL_CACHE_MS = 1000;

/** Each denial until its retry time, for at most `MAX_DENIAL_CACHE_MS`. */
export class DenialCache {
  readonly #entries = new Map<
    string,
    { denial: RateLimitResult; replyTime: number; expiryTime: number }
  >();

  static #getEntryKey({ rules, cost, key }: KeyLimit): string {
    return `${rules.text}\n${cost}\n${key}`;
  }

  get(limit: KeyLimit, now: number): RateLimitResult | undefined {
    const entry = this.#entries.size > 0 && this.#entries.get(DenialCache.#getEntryKey(limit));
    if (!entry || now >= entry.expiryTime) return undefined;
    const { remaining, retryAfterMs, refillAfterMs } = entry.denial;
    const age = Math.floor(now - entry.replyTime);
    const info = [0, remaining, retryAfterMs - age, Math.max(refillAfterMs - age, 0)];
    return new RateLimitResult(info, limit.name);
  }

  add(limit: KeyLimit, info: unknown[], sendTime: number): void {
    if (this.#entries.size >= MAX_CACHED_DENIALS) this.clear();
    const denial = new RateLimitResult(info, limit.name);
    // The server decided after `sendTime`, so the entry never outlives the retry time.
    const expiryTime = sendTime + Math.min(denial.retryAfterMs, MAX_DENIAL_CACHE_MS);
    const entry = { denial, replyTime: performance.now(), expiryTime };
    this.#entries.set(DenialCache.#getEntryKey(limit), entry);
  }

  clear(): void {
    this.#entries.clear();
  }
}
