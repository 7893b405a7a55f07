-- Closes a call that gateway_allow.lua admitted, and corrects its charges to the actual cost.
local slots, key_costs, tenant_costs, month = unpack(KEYS)
local id, cost, estimate = ARGV[1], ARGV[2], ARGV[3]
if redis.call('ZREM', slots, id) == 0 then return 0 end

for _, costs in ipairs({key_costs, tenant_costs}) do
  local charged, total = unpack(redis.call('HMGET', costs, id, 'total'))
  -- An expired call has no charge to correct.
  if charged then redis.call('HSET', costs, id, cost, 'total', total + cost - charged) end
end
redis.call('INCRBY', month, cost - estimate)
return 1
