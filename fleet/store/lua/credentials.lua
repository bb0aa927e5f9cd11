-- Pauses of providers' keys. A key is known as 'PROVIDER|DIGEST', and each worker says which it holds.
--
-- A worker whose key is paused leaves that provider's lanes to the others. The provider itself is paused
-- exactly while one of its keys is and no live worker holds another.
--
-- A denial may be about one request or about the key. It pauses the key only once different requests have been
-- denied for a while with none answered. That is still a guess, so an answer lifts the pause, and so does time.
local credentials = {}

local DOUBT_MS, DOUBT_COOL_MS, GUESSED_PAUSE_MS, FORGET_MS = 3000, 1000, 30000, 3600000
local DENIED = 'It denied several different requests, and answered none; check the key, what it may use, and any firewall.'

-- `held` maps providers' names to digests.
function credentials.of(held, route)
  local provider = string.match(route, '^[^/]*')
  return provider .. '|' .. (held and held[provider] or ''), provider
end

function credentials.is_paused(id)
  return hashes.get(key.PAUSED_KEYS)[id] ~= nil
end

local function keys_in_use(provider)
  local serving, held = {}, {}
  for _, stored in ipairs(redis.call('HVALS', key.WORKERS)) do
    local worker = cjson.decode(stored)
    if worker.alive_until_ms >= clock.ms and worker.credentials and worker.credentials[provider] then
      local id = credentials.of(worker.credentials, provider)
      held[id], serving[id] = true, serving[id] or not worker.draining or nil
    end
  end
  return serving, held
end

local function pauses_of(provider)
  local pauses = {}
  for id, stored in pairs(hashes.get(key.PAUSED_KEYS)) do
    if string.match(id, '^[^|]*') == provider then pauses[id] = cjson.decode(stored) end
  end
  return pauses
end

local function lift(id)
  hashes.set(key.PAUSED_KEYS, { [id] = false })
end

-- Pauses or resumes the provider to agree with its keys, and drops the pauses that have served their purpose.
local function review(provider)
  local serving, held = keys_in_use(provider)
  local pauses, cause = pauses_of(provider), nil
  for id, pause in pairs(pauses) do
    if pause.until_ms and pause.until_ms <= clock.ms then lift(id) else cause, serving[id] = pause.cause, nil end
  end
  local is_paused = limits.get('provider:' .. provider).paused
  if next(serving) then
    for id in pairs(pauses) do
      if not held[id] then lift(id) end
    end
    if is_paused then limits.pause_provider(provider, nil) end
  elseif cause and not is_paused then
    limits.pause_provider(provider, cause)
  end
end

-- With each heartbeat, since workers come and go.
function credentials.review_all()
  local providers = {}
  for id in pairs(hashes.get(key.PAUSED_KEYS)) do providers[string.match(id, '^[^|]*')] = true end
  for provider in pairs(hashes.get(key.PAUSED_PROVIDERS)) do providers[provider] = true end
  for provider in pairs(providers) do review(provider) end
end

-- A worker of an older release pauses a provider by name. That must not stop this one, if its own key works.
function credentials.review_for(held)
  for provider in pairs(held and hashes.get(key.PAUSED_PROVIDERS) or {}) do
    if held[provider] and not credentials.is_paused(credentials.of(held, provider)) then review(provider) end
  end
end

function credentials.pause(id, provider, cause, until_ms)
  hashes.set(key.PAUSED_KEYS, { [id] = cjson.encode({ cause = cause, until_ms = until_ms }) })
  review(provider)
end

-- Returns whether anything was paused.
function credentials.resume(provider)
  local pauses = pauses_of(provider)
  for id in pairs(pauses) do lift(id) end
  return limits.pause_provider(provider, nil) or next(pauses) ~= nil
end

-- `first_began_ms` is when the run's first failed call began, if this is not it.
-- Returns 'shared' if the key may be at fault, and whether this paused it.
function credentials.denied(id, provider, run, began_ms, first_began_ms)
  if credentials.is_paused(id) then return 'shared' end
  local name = key.DOUBTS .. id
  local doubt = hashes.get(name)
  local is_answered_since = first_began_ms and (tonumber(doubt.answered_ms) or 0) >= first_began_ms
  if is_answered_since and not doubt.several then return nil end

  if not doubt.first then hashes.set(name, { first = run.id, began_ms = began_ms }) end
  if doubt.first ~= run.id then hashes.set(name, { several = 1, since_ms = doubt.since_ms or clock.ms }) end
  redis.call('PEXPIRE', name, FORGET_MS)
  if not doubt.several then return nil end
  if not doubt.since_ms or clock.ms - tonumber(doubt.since_ms) < DOUBT_MS then
    limits.cool('provider:' .. provider, DOUBT_COOL_MS)
    return 'shared'
  end
  hashes.set(name, { since_ms = false })
  credentials.pause(id, provider, DENIED, clock.ms + GUESSED_PAUSE_MS)
  return 'shared', true
end

function credentials.answered(id, provider, began_ms)
  local name = key.DOUBTS .. id
  local doubt = hashes.get(name)
  if not next(doubt) or began_ms < math.max(tonumber(doubt.began_ms) or 0, tonumber(doubt.answered_ms) or 0) then return end
  hashes.set(name, { answered_ms = began_ms })
  hashes.set(name, { first = false, began_ms = false, several = false, since_ms = false })
  if credentials.is_paused(id) and pauses_of(provider)[id].until_ms then
    lift(id)
    review(provider)
  end
end
