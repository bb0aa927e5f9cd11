-- A lease is a worker's expiring right to write to one run. Its token is never used twice.
local lease = {}

local function is_live(token)
  return (tonumber(redis.call('ZSCORE', key.LEASES, token)) or 0) > clock.ms
end

function lease.grant(run, token, duration_ms)
  redis.call('ZADD', key.LEASES, clock.ms + duration_ms, token)
  redis.call('HSET', key.LEASED, token, run.id)
end

function lease.is_held(run, token)
  return run ~= nil and run.lease == token and is_live(token)
end

-- A lease that has passed stays lost, even if nobody has taken its run yet.
function lease.renew(token, duration_ms)
  return is_live(token) and redis.call('ZADD', key.LEASES, clock.ms + duration_ms, token) ~= nil
end

function lease.run_of(token)
  local id = redis.call('HGET', key.LEASED, token)
  return id and runs.get(id) or nil
end

function lease.revoke(run)
  if not run.lease then return end
  redis.call('ZREM', key.LEASES, run.lease)
  redis.call('HDEL', key.LEASED, run.lease)
  if run.cancel == 'now' then redis.call('SREM', key.ABORTS, run.lease) end
  runs.set(run, { lease = false, suspected = false })
  limits.release(run)
  if tonumber(policy.tenant(run.tenant).max_concurrency) then gates.release('tenant:' .. run.tenant) end
end

function lease.expired(most)
  return redis.call('ZRANGEBYSCORE', key.LEASES, '-inf', clock.ms, 'LIMIT', 0, most)
end
