-- The gateway's policy: requests, open calls and tokens for an API key, and tokens for its tenant.
--
-- A window of tokens is a sorted set of ids by time, and a hash of their costs with a running
-- total, so that no call reads the whole window. Lua has no time zones, so the caller passes
-- `month_end`. Unlike the module, the script computes no retry times.
local requests, slots, key_log, key_costs, tenant_log, tenant_costs, month = unpack(KEYS)
local id, cost, month_end = ARGV[1], tonumber(ARGV[2]), ARGV[3]
local MINUTE, LEASE = 60000, 120000
local LIMITS = {60, 8, 90000, 2000000, 500000000}
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function trim_and_count(set, cutoff)
  redis.call('ZREMRANGEBYSCORE', set, 0, cutoff)
  return redis.call('ZCARD', set)
end

local function count_tokens(log, costs)
  local expired_ids = redis.call('ZRANGEBYSCORE', log, 0, now - MINUTE)
  if #expired_ids == 0 then return tonumber(redis.call('HGET', costs, 'total')) or 0 end
  local change = 0
  for _, expired_cost in ipairs(redis.call('HMGET', costs, unpack(expired_ids))) do change = change - expired_cost end
  redis.call('HDEL', costs, unpack(expired_ids))
  redis.call('ZREMRANGEBYSCORE', log, 0, now - MINUTE)
  return redis.call('HINCRBY', costs, 'total', change)
end

local function add_member(set, score, ttl)
  redis.call('ZADD', set, score, id)
  redis.call('PEXPIRE', set, ttl)
end

local function charge_tokens(log, costs, total)
  add_member(log, now, MINUTE)
  redis.call('HSET', costs, id, cost, 'total', total)
  redis.call('PEXPIRE', costs, MINUTE)
end

local usage = {
  trim_and_count(requests, now - MINUTE),
  trim_and_count(slots, now),
  count_tokens(key_log, key_costs),
  count_tokens(tenant_log, tenant_costs),
  tonumber(redis.call('GET', month)) or 0,
}
-- A retry of an open call renews its lease, and is not charged again.
if redis.call('ZSCORE', slots, id) then
  add_member(slots, now + LEASE, LEASE)
  return {1, usage}
end

local new_usage = {}
for rule, units in ipairs({1, 1, cost, cost, cost}) do
  new_usage[rule] = usage[rule] + units
  if new_usage[rule] > LIMITS[rule] then return {0, usage} end
end
add_member(requests, now, MINUTE)
add_member(slots, now + LEASE, LEASE)
charge_tokens(key_log, key_costs, new_usage[3])
charge_tokens(tenant_log, tenant_costs, new_usage[4])
redis.call('SET', month, new_usage[5], 'PXAT', month_end)
return {1, new_usage}
