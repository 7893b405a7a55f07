-- Enforces a Bloomgate policy in nginx. nginx.conf shows its use.

local redis = require("nginx.redis") -- In OpenResty, the module is resty.redis.

local TIMEOUT_MS = 1000
local KEEPALIVE_TIMEOUT_MS = 60000
local POOL_SIZE = 100
-- A longer request, or one whose worker crashed, loses its CONCURRENT slot after this time.
local LEASE = "60s"

local bloomgate = {}

-- Returns the reply, or else false for an error reply or nil for a network error, and a message.
local function execute_command(options, name, ...)
  local client = redis:new()
  client:set_timeout(TIMEOUT_MS)
  local is_connected, connect_error = client:connect(options.host, options.port)
  if not is_connected then
    return nil, connect_error
  end
  local reply, message = client[name](client, ...)
  if reply ~= nil then
    client:set_keepalive(KEEPALIVE_TIMEOUT_MS, POOL_SIZE)
  end
  return reply, message
end

local function ceil_to_seconds(milliseconds)
  return math.ceil(milliseconds / 1000)
end

-- For the access phase. `options` has host, port, policy, key, and on_error: "allow" or "deny".
function bloomgate.enforce_policy(options)
  local id = ngx.var.request_id
  local info, message = execute_command(options, "RL.ALLOW", options.key, "POLICY", options.policy,
    "ID", id, "LEASE", LEASE, "KEEP", 0, "WITHINFO")
  -- After a timeout the server may have admitted the request.
  if info == nil or (info and info[1] == 1) then
    ngx.ctx.bloomgate_call = { options = options, id = id }
  end
  if not info then
    ngx.log(ngx.ERR, "RL.ALLOW failed: ", message)
    if info == false and not message:find("^OOM ") and not message:find("^LOADING ") then
      return ngx.exit(ngx.HTTP_INTERNAL_SERVER_ERROR)
    end
    return options.on_error ~= "allow" and ngx.exit(ngx.HTTP_SERVICE_UNAVAILABLE)
  end

  local allowed, remaining, retry_ms, refill_ms = unpack(info)
  ngx.header["RateLimit"] = ('"default";r=%d;t=%d'):format(remaining, ceil_to_seconds(refill_ms))
  if allowed == 0 then
    -- retry_ms is -1 if no retry can succeed.
    ngx.header["Retry-After"] = retry_ms > 0 and ceil_to_seconds(retry_ms) or nil
    return ngx.exit(ngx.HTTP_TOO_MANY_REQUESTS)
  end
end

local function settle_call(_, call)
  local reply, message = execute_command(call.options, "RL.SETTLE", call.options.key, call.id)
  if not reply then
    ngx.log(ngx.ERR, "RL.SETTLE failed: ", message)
  end
end

-- For the log phase: frees the request's slot. That phase has no sockets, so a timer sends it.
function bloomgate.settle_request()
  if ngx.ctx.bloomgate_call then
    assert(ngx.timer.at(0, settle_call, ngx.ctx.bloomgate_call))
  end
end

return bloomgate
