export type { RedisClient } from "./driver.ts";
export { BloomFilter, CuckooFilter, type FilterOptions } from "./filter.ts";
export type { Item } from "./items.ts";
export { RateLimiter, type LimiterOptions, type ReserveOptions } from "./limiter.ts";
export {
  RateLimitExceededError,
  RateLimitResult,
  Reservation,
  type ErrorMode,
  type Limit,
  type Target,
} from "./result.ts";
export { ShardedBloomFilter, type ShardedFilterOptions } from "./sharded-filter.ts";
