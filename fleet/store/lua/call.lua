-- One call of a script serves a list of requests in turn, each of which is JSON followed by its payloads.
--
-- Setting these modules up costs Redis more than a commit does, and most commits read and count in the same
-- hashes. So a busy worker sends many together, and they share the set-up, those reads and the counters' writes.
local call = {}

local fleet_id = ARGV[1]
local arguments_read = 1

function call.payload()
  arguments_read = arguments_read + 1
  return ARGV[arguments_read]
end

function call.payloads(count)
  local payloads = {}
  for index = 1, count or 0 do payloads[index] = call.payload() end
  return payloads
end

-- The answer always says which queues have gained ready runs, so that the caller can wake workers.
function call.answer(answer, ...)
  gates.flush()
  lanes.flush()
  answer.woken, lanes.woken = next(lanes.woken) and lanes.woken or nil, {}
  return { cjson.encode(answer), ... }
end

local function refuse()
  return call.answer({ is_another_fleet = true })
end

-- A fault in one request is that request's answer, and spoils no other.
function call.serve(handle)
  -- A caller that has outlived its Redis's data has a digest key which nobody else will use.
  if fleet_id ~= '' and redis.call('HGET', key.META, 'id') ~= fleet_id then handle = refuse end
  local answers = {}
  while arguments_read < #ARGV do
    local request = cjson.decode(call.payload())
    local last_payload = arguments_read + request.payloads
    local is_served, answer = pcall(handle, request)
    answers[#answers + 1] = is_served and answer or redis.error_reply('ERR ' .. tostring(answer))
    arguments_read = last_payload
    clock.tick()
  end
  hashes.flush()
  return answers
end
