-- Exports each numeric field of Bloomgate's INFO section as redis_script_values{key="<field>"}.
--
--   redis_exporter --script redis_exporter.lua

local metrics = {}
-- The module is named rl when it is loaded without the filter commands.
for _, section in ipairs({ "bf", "rl" }) do
  for field, value in redis.call("INFO", section):gmatch("\n([%w_]+):([^\r]*)") do
    if tonumber(value) then
      table.insert(metrics, field)
      table.insert(metrics, value)
    end
  end
end
return metrics
