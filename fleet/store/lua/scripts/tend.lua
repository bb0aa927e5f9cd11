-- The steps of tending provider batches; provider_batches.lua has the invariants. Each acts once if it is sent twice.

local MOST_DUE = 100
local open, tending = {}, {} -- the steps that anyone may take, and those that need the batch's token

local function state_of(gathering)
  return hashes.get(key.GATHERING_STATE .. gathering)
end

local function is_tended(batch)
  return batch and batch.token and tonumber(redis.call('ZSCORE', key.PROVIDER_BATCHES, batch.id)) > clock.ms
end

local function hold(batch)
  provider_batches.set(batch, { token = request.token })
  redis.call('ZADD', key.PROVIDER_BATCHES, clock.ms + request.lease_ms, batch.id)
end

local function described(batch)
  local calls = redis.call('HLEN', key.PROVIDER_CALLS .. batch.id)
  local is_to_cancel = provider_batches.is_to_cancel(batch) and true or false
  return call.answer({ batch = batch, calls = calls, is_to_cancel = is_to_cancel, now_ms = clock.ms })
end

local function run_at(batch, place)
  local id = redis.call('HGET', key.PROVIDER_CALLS .. batch.id, place)
  return id and runs.get(id)
end

local function conclude(run, signal, outcome)
  provider_batches.conclude(run, signal, outcome)
  if run.reason == 'waiting_batch' then lifecycle.ready(run, '') end
end

local function drop_if_unused(gathering)
  if state_of(gathering).batches or redis.call('EXISTS', key.GATHERING .. gathering) == 1 then return end
  redis.call('SREM', key.GATHERINGS, gathering)
  hashes.delete(key.GATHERING_STATE .. gathering)
end

local function may_send(gathering, state)
  if state.sending or (tonumber(state.not_before_ms) or 0) > clock.ms then return false end
  return not credentials.is_paused(credentials.of(request.credentials, provider_batches.route_of(gathering)))
end

-- The gatherings that this worker could send, and the provider batches that are due.
function open.survey()
  local gatherings, due = {}, {}
  for _, name in ipairs(redis.call('SMEMBERS', key.GATHERINGS)) do
    local state, since_ms = state_of(name), redis.call('ZRANGE', key.GATHERING .. name, 0, 0, 'WITHSCORES')[2]
    if not since_ms then
      drop_if_unused(name)
    elseif may_send(name, state) then
      gatherings[#gatherings + 1] = cjson.encode({
        name = name, size = redis.call('ZCARD', key.GATHERING .. name), waited_ms = clock.ms - since_ms,
        most = tonumber(state.most),
      })
    end
  end
  for index, id in ipairs(redis.call('ZRANGEBYSCORE', key.PROVIDER_BATCHES, '-inf', clock.ms, 'LIMIT', 0, MOST_DUE)) do
    due[index] = id .. '|' .. provider_batches.get(id).gathering
  end
  return call.answer({}, gatherings, due)
end

-- A gathering fills one provider batch at a time, so that workers do not split it between them.
function open.begin()
  local batch, name = provider_batches.get(request.id), request.gathering
  if batch then return described(batch) end
  if state_of(name).sending or redis.call('EXISTS', key.GATHERING .. name) == 0 then return call.answer({}) end
  hashes.set(key.GATHERING_STATE .. name, { sending = request.id, batches = (tonumber(state_of(name).batches) or 0) + 1 })
  hashes.set(key.PROVIDER_BATCH .. request.id, {
    state = 'filling', gathering = name, size = 0, began_ms = clock.ms, credential = request.credential,
  })
  batch = provider_batches.get(request.id)
  hold(batch)
  return described(batch)
end

function open.claim()
  local batch = provider_batches.get(request.id)
  local is_due = batch and tonumber(redis.call('ZSCORE', key.PROVIDER_BATCHES, batch.id)) <= clock.ms
  if not (is_due or (batch and batch.token == request.token)) then return call.answer({}) end
  hold(batch)
  return described(batch)
end

-- Takes the oldest calls into the places from `first` on, and gives their requests.
-- A paused run's call is withdrawn instead, since the provider does not have it yet.
function tending.fill(batch)
  local bodies, bytes, withdrawn = {}, 0, 0
  for _ = 1, request.most do
    local place = request.first + #bodies
    local run = run_at(batch, place)
    if not run and place <= tonumber(batch.size) then return call.answer({}) end -- it left meanwhile, so start over
    if not run then
      local id = bytes < request.bytes and redis.call('ZRANGE', key.GATHERING .. batch.gathering, 0, 0)[1]
      if not id then break end
      run = runs.get(id)
    end
    if run.gathering and gates.is_run_paused(run) then
      conclude(run, 'withdrawn')
      withdrawn = withdrawn + 1
    else
      if run.gathering then provider_batches.add(batch, run, place) end
      batch.size = math.max(tonumber(batch.size), place)
      bodies[#bodies + 1] = redis.call('HGET', key.PARKED_REQUESTS, run.id)
      bytes = bytes + #bodies[#bodies]
    end
  end
  provider_batches.set(batch, { size = batch.size })
  return call.answer({ batch = true, withdrawn = withdrawn }, bodies)
end

local function stop_sending(batch)
  if state_of(batch.gathering).sending == batch.id then hashes.set(key.GATHERING_STATE .. batch.gathering, { sending = false }) end
end

function tending.renew(batch)
  hold(batch)
  return call.answer({ batch = true })
end

function tending.record(batch)
  provider_batches.set(batch, request.changes)
  if batch.state ~= 'filling' and batch.state ~= 'creating' then stop_sending(batch) end
  hold(batch)
  return described(batch)
end

-- Says when the gathering may next be sent, and how many calls at most.
function tending.pace(batch)
  local state, name = state_of(batch.gathering), key.GATHERING_STATE .. batch.gathering
  if batch.paced == request.verdict then return described(batch) end
  provider_batches.set(batch, { paced = request.verdict })
  local size, refusals = tonumber(batch.size), (tonumber(state.refusals) or 0) + 1
  local splits = size > 1 and (request.verdict == 'too_large' or (request.verdict == 'full' and tonumber(state.batches) == 1))
  if request.verdict == 'accepted' then
    hashes.set(name, { refusals = false, fault = false, most = state.most and math.ceil(1.25 * state.most) })
  elseif request.verdict == 'ended' then
    hashes.set(name, { not_before_ms = false })
  elseif splits then
    hashes.set(name, { most = math.ceil(size / 2) })
  else
    local wait_ms = request.poll_ms * 2 ^ math.min(refusals - 1, 4)
    hashes.set(name, { refusals = refusals, not_before_ms = clock.ms + wait_ms, fault = call.payload() })
  end
  return described(batch)
end

function tending.deliver(batch)
  for _, place in ipairs(request.places) do
    local run, outcome = run_at(batch, place), call.payload()
    if run then conclude(run, 'reply', outcome) end
  end
  return described(batch)
end

-- What can be done to each call that is left in a stretch of places.
local EACH = {
  shed = function(run) redis.call('HDEL', key.PARKED_REQUESTS, run.id) end,
  reply = function(run, _, outcome) conclude(run, 'reply', outcome) end,
  abandon_overdue = function(run)
    if run.recalled == 'deadline' and tonumber(run.give_up_ms) <= clock.ms then conclude(run, 'abandoned') end
  end,
  give_back = function(run, batch)
    if run.recalled or redis.call('HEXISTS', key.PARKED_REQUESTS, run.id) == 0 then return conclude(run, 'withdrawn') end
    provider_batches.remove(run)
    provider_batches.gather(run, batch.gathering, nil, 0) -- they have waited already
  end,
}

function tending.each(batch)
  local outcome = call.payload()
  for place = request.first, request.last do
    local run = run_at(batch, place)
    if run then EACH[request.operation](run, batch, outcome) end
  end
  return described(batch)
end

function tending.release(batch)
  provider_batches.set(batch, { token = false })
  redis.call('ZADD', key.PROVIDER_BATCHES, clock.ms + request.after_ms, batch.id)
  return call.answer({ batch = true })
end

function tending.forget(batch)
  if redis.call('EXISTS', key.PROVIDER_CALLS .. batch.id) == 1 then error('provider batch ' .. batch.id .. ' still has calls') end
  stop_sending(batch)
  local left = state_of(batch.gathering).batches - 1
  hashes.set(key.GATHERING_STATE .. batch.gathering, { batches = left > 0 and left })
  drop_if_unused(batch.gathering)
  redis.call('ZREM', key.PROVIDER_BATCHES, batch.id)
  hashes.delete(key.PROVIDER_BATCH .. batch.id)
  return call.answer({ batch = true })
end

if open[request.step] then return open[request.step]() end
local batch = provider_batches.get(request.id)
if not (is_tended(batch) and batch.token == request.token) then return call.answer({}) end
return tending[request.step](batch)
