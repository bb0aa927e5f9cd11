-- Fleet-wide limits on a provider, a model or a tool: requests and tokens a minute, calls at once,
-- a cool-down after a refusal, and a provider's pause. A permit is one call's share of them.
--
-- Permits are shared by the fair queuing of lanes.lua, with tags and a virtual time for each limit.
-- Buckets hold half a second's worth, so that no minute, however it is measured, has more than the limit.
local limits = { released = {} }

local MARGIN = 0.98 -- calls do not reach the provider as evenly as they leave
local PROMISE_MS = 200 -- how long a lane that was woken keeps its place while a slot comes for it
local IDLE_MS = 3600000
local NONE = {}
local loaded = {}

-- The rules that count tokens, each with the stored fields of its bucket's level and of a typical call's size.
local TOKEN_RULES = {
  tpm = { level = 'tokens', typical = 'typical' },
  input_tpm = { level = 'input_tokens', typical = 'typical_input' },
  output_tpm = { level = 'output_tokens', typical = 'typical_output' },
}

local function refilled(level, capacity, per_ms, since_ms)
  return math.min(capacity, (tonumber(level) or capacity) + per_ms * math.max(0, clock.ms - (tonumber(since_ms) or 0)))
end

local function has_rate(rules)
  return rules.rpm or rules.tpm or rules.input_tpm or rules.output_tpm
end

local function declared(name)
  local rules = redis.call('HGET', key.RATE_LIMITS, name)
  return rules and cjson.decode(rules) or { max_concurrency = string.find(name, '^once:') and 1 }
end

-- What a provider advertises for a model binds only if the operator has set no rate for either.
local function may_learn(name, rules)
  return not has_rate(rules) and not has_rate(limits.get('provider:' .. string.match(name, '^model:([^/]*)')))
end

-- What one request gave back beyond a bucket's capacity is not there for the next, even if they share a call.
local function spill(limit)
  limit.seen_us = clock.us
  limit.requests = limit.rpm and math.min(limit.requests, limit.request_capacity)
  for _, bucket in pairs(limit.buckets) do bucket.level = math.min(bucket.level, bucket.capacity) end
  return limit
end

function limits.get(name)
  local known = loaded[name]
  if known then return known.seen_us == clock.us and known or spill(known) end
  local limit, state = declared(name), hashes.get(key.LIMIT .. name)
  if state.learned and may_learn(name, limit) then
    for rule, most in pairs(cjson.decode(state.learned)) do limit[rule] = most end
  end
  limit.name, limit.metered = name, has_rate(limit) or limit.max_concurrency
  limit.active, limit.counted_share = tonumber(state.active) or 0, tonumber(state.counted_share) or 1
  limit.cool_until_ms = tonumber(state.cool_until_ms) or 0
  limit.paused = string.find(name, '^provider:') and hashes.get(key.PAUSED_PROVIDERS)[string.sub(name, 10)] ~= nil
  if limit.rpm then
    limit.request_capacity = math.max(1, limit.rpm / 120)
    limit.requests_per_ms = MARGIN * (limit.rpm - limit.request_capacity + 1) / 60000
    limit.requests = refilled(state.requests, limit.request_capacity, limit.requests_per_ms, state.at_ms)
  end
  limit.buckets = {}
  for rule, fields in pairs(TOKEN_RULES) do
    if limit[rule] then
      local bucket = { capacity = limit[rule] / 120, typical = tonumber(state[fields.typical]) or 0 }
      bucket.per_ms = MARGIN * (limit[rule] - bucket.capacity) / 60000
      bucket.level = refilled(state[fields.level], bucket.capacity, bucket.per_ms, state.at_ms)
      limit.buckets[rule] = bucket
    end
  end
  loaded[name], limit.seen_us = limit, clock.us
  return limit
end

local function save(limit)
  local name = key.LIMIT .. limit.name
  if limit.active == 0 and not has_rate(limit) and limit.cool_until_ms <= clock.ms then return hashes.delete(name) end
  local state = { requests = limit.requests, at_ms = clock.ms, active = limit.active, cool_until_ms = limit.cool_until_ms }
  for rule, bucket in pairs(limit.buckets) do
    state[TOKEN_RULES[rule].level], state[TOKEN_RULES[rule].typical] = bucket.level, bucket.typical
    state.counted_share = limit.counted_share
  end
  hashes.set(name, state)
  if limit.active > 0 then redis.call('PERSIST', name) else redis.call('PEXPIRE', name, IDLE_MS) end
end

-- `advertised` is the JSON of the rules in a response's headers.
function limits.learn(name, advertised)
  if hashes.get(key.LIMIT .. name).learned == advertised or not may_learn(name, declared(name)) then return end
  hashes.set(key.LIMIT .. name, { learned = advertised })
  loaded[name], limits.released[name] = nil, true
  save(limits.get(name))
end

-- The limits that a lane's need names. A model's call counts against its provider too, and
-- 'once:TOOL:DIGEST', which lets through one call with those arguments, against its tool.
function limits.of(need)
  if need == '' or string.find(need, '^run:') then return NONE end
  local provider, tool = string.match(need, '^model:([^/]*)'), string.match(need, '^once:([^:]*)')
  if provider or tool then
    return { limits.get(provider and 'provider:' .. provider or 'tool:' .. tool), limits.get(need) }
  end
  return { limits.get(need) }
end

-- How many calls the limit would let through now and, if none, when that changes by time alone.
function limits.room(limit)
  if limit.paused then return 0 end
  if limit.cool_until_ms > clock.ms then return 0, limit.cool_until_ms end
  local room = limit.max_concurrency and limit.max_concurrency - limit.active or math.huge
  if room <= 0 then return 0 end
  if limit.rpm then
    if limit.requests < 1 then return 0, clock.ms + (1 - limit.requests) / limit.requests_per_ms end
    room = math.min(room, math.floor(limit.requests))
  end
  for _, bucket in pairs(limit.buckets) do
    -- A call larger than the bucket goes when the bucket is half full, and leaves a debt.
    local needed = math.max(math.min(1, bucket.capacity), math.min(bucket.typical, bucket.capacity / 2))
    if bucket.level < needed then return 0, clock.ms + (needed - bucket.level) / bucket.per_ms end
    room = math.min(room, math.floor(bucket.level / needed))
  end
  return room
end

-- The tenant's tag at this limit, and the limit's virtual time. Each permit adds a stride to the tag.
function limits.rank(name, tenant)
  local own, now = unpack(redis.call('HMGET', key.LIMIT_TURNS .. name, tenant, '*'))
  now = tonumber(now) or 0
  return own and math.max(tonumber(own), now - policy.most_credit(tenant)) or now, now
end

local function set_tags(name, changes)
  hashes.set(key.LIMIT_TURNS .. name, changes)
  redis.call('PEXPIRE', key.LIMIT_TURNS .. name, IDLE_MS)
end

local function rank_asleep(name)
  return tonumber(redis.call('ZRANGE', key.SLEEPERS .. name, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- The tag of the lane that was woken for the next permit, until a slot claims from it or the promise lapses.
local function rank_promised(name)
  local id, until_ms = unpack(redis.call('HMGET', key.LIMIT_TURNS .. name, '*promised', '*until_ms'))
  local is_coming = id and tonumber(until_ms) > clock.ms and not lanes.state(id).asleep
  return is_coming and redis.call('EXISTS', key.LANE .. id) == 1 and limits.rank(name, lanes.named(id).tenant) or math.huge
end

function limits.promise(name, lane)
  if not limits.get(name).metered or rank_promised(name) < limits.rank(name, lane.tenant) then return end
  set_tags(name, { ['*promised'] = lane.id, ['*until_ms'] = clock.ms + PROMISE_MS })
end

-- Whether the tenant is more than a stride ahead of one that waits for this limit. Without this check,
-- claims would take permits in the queue's order rather than the limit's, and a run that already holds
-- a slot would take each permit before any sleeping lane woke.
function limits.is_ahead_of_share(limit, tenant, holds_slot)
  if not limit.metered then return false end
  local front = math.min(rank_promised(limit.name), holds_slot and rank_asleep(limit.name) or math.huge)
  return limits.rank(limit.name, tenant) > front + policy.turn_cost(tenant)
end

-- Virtual time stops at the earliest sleeping lane, so a tenant keeps its share while it is blocked.
local function charge(limit, tenant)
  local rank, now = limits.rank(limit.name, tenant)
  local front = math.min(rank, rank_asleep(limit.name), rank_promised(limit.name))
  set_tags(limit.name, { [tenant] = rank + policy.turn_cost(tenant), ['*'] = math.max(now, front) })
end

-- Until one call has ended there is no typical size of a reply, so each call is counted at its worst case.
local function expected_tokens(limit, rule, input, most)
  local typical, known = limit.buckets[rule].typical, rule == 'output_tpm' and 0 or input * limit.counted_share
  if typical > 0 or rule == 'input_tpm' then return math.max(known, typical) end
  return math.max(known, math.min(most or 0, limit[rule]))
end

-- A claim takes a `reserved` permit, so that no more runs are claimed than the limit has room for.
-- `paid` means that the tenant's tag has already been advanced for that reservation.
function limits.take(run, need, input_tokens, reserved, paid, most_tokens)
  local permit
  for _, limit in ipairs(limits.of(need)) do
    if limit.metered then
      permit = permit or { need = need, reserved = reserved, taken = {}, by_rule = {} }
      local taken = {}
      for rule, bucket in pairs(limit.buckets) do
        taken[rule] = expected_tokens(limit, rule, input_tokens, most_tokens)
        bucket.level = bucket.level - taken[rule]
      end
      permit.taken[limit.name], permit.by_rule[limit.name] = taken.tpm or 0, taken
      limit.active = limit.active + 1
      limit.requests = limit.rpm and limit.requests - 1
      if not paid and not string.find(limit.name, '^once:') then charge(limit, run.tenant) end
      save(limit)
    end
  end
  if not permit then return end
  redis.call('HSET', key.PERMITS, run.id, cjson.encode(permit))
  runs.set(run, { permit = 1 })
end

local function moving_average(average, latest)
  return average == 0 and latest or 0.9 * average + 0.1 * latest
end

-- Makes up the difference between what a call took and what it used.
local function true_up(limit, taken, bill, uncounted)
  local input, output = bill.counts.input_tokens or 0, bill.counts.output_tokens or 0
  local used = { tpm = bill.tokens - uncounted, input_tpm = input - uncounted, output_tpm = output }
  for rule, bucket in pairs(limit.buckets) do
    bucket.level = bucket.level + (taken[rule] or 0) - used[rule]
    if used[rule] > 0 then bucket.typical = moving_average(bucket.typical, used[rule]) end
  end
  if input > 0 then limit.counted_share = moving_average(limit.counted_share, 1 - uncounted / input) end
end

-- `bill` is what the call really used, if that is known, and `uncounted` the part of its input that the provider's
-- limits leave out. Returns the need of an unused reservation.
function limits.release(run, bill, uncounted)
  if not run.permit then return end
  local permit = cjson.decode(redis.call('HGET', key.PERMITS, run.id))
  redis.call('HDEL', key.PERMITS, run.id)
  runs.set(run, { permit = false })
  if permit.reserved then bill, uncounted = { tokens = 0, counts = {} }, 0 end
  for name, tokens in pairs(permit.taken) do
    local limit = limits.get(name)
    limit.active = math.max(0, limit.active - 1)
    if limit.rpm and permit.reserved then limit.requests = limit.requests + 1 end
    if bill then true_up(limit, permit.by_rule and permit.by_rule[name] or { tpm = tokens }, bill, uncounted or 0) end
    save(limit)
    limits.released[name] = true
  end
  return permit.reserved and permit.need
end

-- Counts an answered call that took no permit, as one does that began before its limit was learned.
-- To be called before the run's permit is released.
function limits.count_late(run, name, bill, uncounted)
  local limit = limits.get(name)
  if not has_rate(limit) or (run.permit and cjson.decode(redis.call('HGET', key.PERMITS, run.id)).taken[name]) then return end
  limit.requests = limit.rpm and limit.requests - 1
  if bill then true_up(limit, {}, bill, uncounted or 0) end
  save(limit)
end

function limits.cool(name, duration_ms)
  local limit = limits.get(name)
  limit.cool_until_ms = math.max(limit.cool_until_ms, clock.ms + duration_ms)
  save(limit)
end

-- With no message, the provider is resumed. Returns whether that changed anything.
function limits.pause_provider(provider, message)
  local name = 'provider:' .. provider
  local was_paused = limits.get(name).paused
  limits.get(name).paused, limits.released[name] = message ~= nil, true
  hashes.set(key.PAUSED_PROVIDERS, { [provider] = message or false })
  return was_paused ~= (message ~= nil)
end
