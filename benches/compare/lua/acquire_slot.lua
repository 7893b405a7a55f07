-- Acquires a concurrency slot. The sorted set contains the open calls, scored by lease expiry.
local slots, id, limit, lease = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

redis.call('ZREMRANGEBYSCORE', slots, 0, now)
-- A call that is open already may renew its lease on a full key.
if redis.call('ZCARD', slots) >= limit and not redis.call('ZSCORE', slots, id) then return 0 end
redis.call('ZADD', slots, now + lease, id)
redis.call('PEXPIRE', slots, lease)
return 1
