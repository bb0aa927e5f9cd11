-- Signals wait here for the lease holder, and a question for a person's decision.
--
-- An alert marks signals that must be read before the run may begin a step or park. Without it,
-- a parent whose children end faster than it commits could do neither.
local inbox = {}

local MOST_AT_ONCE = 200

function inbox.post(run, signal, payload, alert)
  redis.call('HSETNX', key.INBOX .. run.id, signal, payload or '')
  runs.set(run, { mail = 1, alert = alert and 1 or nil })
end

function inbox.peek(run)
  return run.mail and redis.call('HRANDFIELD', key.INBOX .. run.id, MOST_AT_ONCE, 'WITHVALUES') or {}
end

function inbox.has_message(run)
  for _, signal in ipairs(run.alert and redis.call('HKEYS', key.INBOX .. run.id) or {}) do
    if string.find(signal, '^message:') then return true end
  end
  return false
end

function inbox.mark_read(run, signals)
  redis.call('HDEL', key.INBOX .. run.id, unpack(signals))
  if redis.call('EXISTS', key.INBOX .. run.id) == 0 then runs.set(run, { mail = false, alert = false }) end
end

function inbox.clear(run)
  if not run.mail then return end
  redis.call('UNLINK', key.INBOX .. run.id)
  runs.set(run, { mail = false, alert = false })
end

-- Each run counts its descendants that wait for a person, so that a root can say so without looking at them.
local function tell_ancestors(run, is_asking)
  local id = is_asking ~= (run.told_ancestors ~= nil) and runs.parent_id(run.id)
  if not id then return end
  runs.set(run, { told_ancestors = is_asking and 1 })
  while id do
    local above = runs.get(id)
    local count = above and (tonumber(above.asking_below) or 0) + (is_asking and 1 or -1)
    if above then runs.set(above, { asking_below = count > 0 and count }) end
    id = runs.parent_id(id)
  end
end

-- `position` is that of the event that asks, or nil when nothing is being asked.
function inbox.set_question(run, position)
  tell_ancestors(run, position ~= nil)
  if tonumber(run.question) == position then return end
  if run.batch then hashes.add(key.BATCH .. run.batch, 'questions', (position and 1 or 0) - (run.question and 1 or 0)) end
  runs.set(run, { question = position or false })
  if position then
    redis.call('ZADD', key.QUESTIONS, clock.ms, run.id)
    outbox.announce('approval.requested', run.id .. ':' .. position)
  else
    redis.call('ZREM', key.QUESTIONS, run.id)
  end
end
