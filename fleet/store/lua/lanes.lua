-- Ready runs wait in lanes, and three rings give the order: a queue's tenants by weight, a tenant's
-- batches in turn, a batch's lanes in turn with started work first. In a lane the oldest tree leads.
-- A lane that sleeps on a resource is in no ring, so it costs nothing however long it is.
local lanes = { woken = {} }

local NEW = 4e15 -- added to a rank in microseconds, it puts new jobs behind all started work
local changed = {}

function lanes.named(id)
  local batch, tenant, queue, need = string.match(id, '^(.-)|(.-)|(.-)|(.*)$')
  return { id = id, batch = batch ~= '' and batch or nil, tenant = tenant, queue = queue, need = need }
end

function lanes.id_of(run, need)
  local queue = run.cancel and key.CANCELLED_QUEUE or run.queue
  return (run.batch or '') .. '|' .. run.tenant .. '|' .. queue .. '|' .. (need or run.need or '')
end

-- Where a root counts as open, wherever it is now.
function lanes.home_of(run)
  return (run.batch or '') .. '|' .. run.tenant .. '|' .. run.queue .. '|' .. run.home
end

function lanes.state(id)
  return hashes.get(key.LANE_STATE .. id)
end

local function rings(lane)
  local tenants = key.READY .. lane.queue
  local batches = tenants .. '|' .. lane.tenant
  return tenants, batches, batches .. '|' .. (lane.batch or '')
end

local function leave_rings(lane)
  local tenants, batches, of_batch = rings(lane)
  if redis.call('ZREM', of_batch, lane.id) == 0 or redis.call('EXISTS', of_batch) == 1 then return end
  redis.call('ZREM', batches, lane.batch or '')
  if redis.call('EXISTS', batches) == 0 then redis.call('ZREM', tenants, lane.tenant) end
end

local function join_rings(lane, head_rank, credit)
  local tenants, batches, of_batch = rings(lane)
  local served = tonumber(lanes.state(lane.id).served) or 0
  redis.call('ZADD', of_batch, head_rank >= NEW and served + NEW or served, lane.id)
  redis.call('ZADD', batches, 'NX', served, lane.batch or '')
  if not redis.call('ZSCORE', tenants, lane.tenant) then
    local own, now = unpack(redis.call('HMGET', key.SHARES .. lane.queue, lane.tenant, '*'))
    redis.call('ZADD', tenants, math.max(tonumber(own) or 0, (tonumber(now) or 0) - credit), lane.tenant)
  end
end

local function rouse(id)
  local resource = lanes.state(id).asleep
  if not resource then return end
  if redis.call('ZREM', key.SLEEPERS .. resource, id) == 1 and redis.call('EXISTS', key.SLEEPERS .. resource) == 0 then
    timers.cancel('wake|' .. resource)
  end
  hashes.add(key.TENANT_LOAD .. lanes.named(id).tenant, 'asleep:' .. resource, -1)
  hashes.set(key.LANE_STATE .. id, { asleep = false, why = false })
end

local function add_woken(id, count)
  local queue = lanes.named(id).queue
  lanes.woken[queue] = (lanes.woken[queue] or 0) + count
end

-- Runs that go where `run` would. Their rising `orders` place them among all that this call adds.
function lanes.add_alike(run, ids, orders)
  local id, ranked = lanes.id_of(run), {}
  local rank = tonumber(run.rank) or NEW + math.max(clock.us, tonumber(lanes.state(id).last) or 0)
  for index, order in ipairs(orders) do ranked[2 * index - 1], ranked[2 * index] = rank + order, ids[index] end
  redis.call('ZADD', key.LANE .. id, unpack(ranked))
  local change = changed[id] or { added = 0, credit = 0 }
  changed[id], change.added = change, change.added + #ids
  if not run.rank then change.last = math.max(change.last or 0, rank - NEW + orders[#orders] + 1) end
end

function lanes.add(run, order)
  lanes.add_alike(run, { run.id }, { order or 0 })
end

function lanes.remove(run)
  local id = lanes.id_of(run)
  if redis.call('ZREM', key.LANE .. id, run.id) == 0 then return end
  -- It may be the run whose need put the lane to sleep.
  hashes.set(key.LANE_STATE .. id, { nanos = false, tokens = false })
  lanes.wake(id)
end

function lanes.wake(id)
  local slept = lanes.state(id).asleep
  rouse(id)
  changed[id] = changed[id] or { added = 0, credit = 0 }
  if not slept then return end
  changed[id].added, changed[id].credit = changed[id].added + 1, policy.most_credit(lanes.named(id).tenant)
end

-- A lane that already sleeps on the resource keeps its place.
function lanes.sleep(lane, resource, why, rank)
  if lanes.state(lane.id).asleep ~= resource then
    rouse(lane.id)
    leave_rings(lane)
    redis.call('ZADD', key.SLEEPERS .. resource, rank, lane.id)
    hashes.add(key.TENANT_LOAD .. lane.tenant, 'asleep:' .. resource, 1)
  end
  hashes.set(key.LANE_STATE .. lane.id, { asleep = resource, why = why })
end

function lanes.count_asleep(tenant, resource)
  return hashes.count(key.TENANT_LOAD .. tenant, 'asleep:' .. resource)
end

-- The lane whose turn it is, and whether the run at its head is a new job.
function lanes.first(queue)
  local tenants = key.READY .. queue
  local tenant = redis.call('ZRANGE', tenants, 0, 0)[1]
  if not tenant then return nil end
  local batch = redis.call('ZRANGE', tenants .. '|' .. tenant, 0, 0)[1]
  local first = redis.call('ZRANGE', tenants .. '|' .. tenant .. '|' .. batch, 0, 0, 'WITHSCORES')
  return lanes.named(first[1]), tonumber(first[2]) >= NEW
end

-- Moves the tenant back in the order by one turn: for a claim, or for a further model call on one.
function lanes.charge(queue, tenant)
  local tenants, shares = key.READY .. queue, key.SHARES .. queue
  local in_ring = redis.call('ZSCORE', tenants, tenant)
  local start = tonumber(in_ring or redis.call('HGET', shares, tenant)) or 0
  local finish = start + policy.turn_cost(tenant)
  if in_ring then redis.call('ZADD', tenants, finish, tenant) end
  redis.call('HSET', shares, tenant, finish)
  return start
end

function lanes.pop(lane)
  local _, batches = rings(lane)
  local id, shares = redis.call('ZPOPMIN', key.LANE .. lane.id)[1], key.SHARES .. lane.queue
  local start = lanes.charge(lane.queue, lane.tenant)
  if start > (tonumber(redis.call('HGET', shares, '*')) or 0) then redis.call('HSET', shares, '*', start) end
  redis.call('ZADD', batches, clock.us, lane.batch or '')
  -- The call that once put the lane to sleep may have been far larger than those behind it.
  hashes.set(key.LANE_STATE .. lane.id, { served = clock.us, nanos = false, tokens = false })
  changed[lane.id] = changed[lane.id] or { added = 0, credit = 0 }
  return id
end

-- Brings the rings up to date with every lane that this call has changed.
function lanes.flush()
  for id, change in pairs(changed) do
    local lane, state = lanes.named(id), lanes.state(id)
    local head_rank = tonumber(redis.call('ZRANGE', key.LANE .. id, 0, 0, 'WITHSCORES')[2])
    if not head_rank then
      rouse(id)
      leave_rings(lane)
      redis.call('ZREM', key.LANES, id)
      hashes.set(key.LANE_STATE .. id, { served = false, last = false, nanos = false, tokens = false })
    else
      if change.added > 0 then redis.call('ZADD', key.LANES, 0, id) end
      if change.last then hashes.set(key.LANE_STATE .. id, { last = change.last }) end
      if state.why == 'open_jobs' and head_rank < NEW then rouse(id) end
      if not state.asleep then
        join_rings(lane, head_rank, change.credit)
        if change.added > 0 then add_woken(id, change.added) end
      end
    end
  end
  changed = {}
end
