-- Controls that bind many runs at once, as flags that every claim and commit checks.

local name, controls = request.name, {}

function controls.cancel_batch()
  hashes.set(key.BATCH .. name, { cancelling = 1 })
  sweeps.add(request.now and 'abort' or 'cancel', key.BATCH_RUNS .. name)
end

function controls.pause_batch()
  if not batches.get(name).paused then batches.pause(name, request.because) end
end

function controls.resume_batch()
  batches.resume(name)
end

function controls.resume_provider()
  return limits.pause_provider(name, nil)
end

-- A setting of false goes back to what config.yaml says.
function controls.set_tenant()
  request.settings.set_up = request.sets_up and 1 or nil
  hashes.set(key.TENANT .. name, request.settings)
  redis.call('SADD', key.TENANTS, name)
  gates.release('tenant:' .. name)
end

-- Its id makes a credit that is sent twice act once.
function controls.credit_tenant()
  local account = key.ACCOUNT .. 'tenant:' .. name
  local last, written_off = unpack(redis.call('HMGET', account, 'credit_id', 'credit_nanos'))
  if last == request.id then return written_off end
  written_off = string.format('%d', holds.credit(name, request.nanos))
  redis.call('HSET', account, 'credit_id', request.id, 'credit_nanos', written_off)
  return written_off
end

-- The policy has changed, so whatever sleeps on these may be able to go on.
function controls.release()
  for _, resource in ipairs(request.resources) do gates.release(resource) end
end

return call.answer({ result = controls[request.control]() })
