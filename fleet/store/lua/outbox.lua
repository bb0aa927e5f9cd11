-- What must be done outside Redis, at least once. An item stays in its topic until it is acknowledged.
local outbox = {}

function outbox.put(topic, item, due_ms)
  redis.call('ZADD', key.OUTBOX .. topic, due_ms or clock.ms, item)
end

-- Tells each integration that has subscribed to the notice.
function outbox.announce(notice, subject)
  local topics = hashes.get(key.SUBSCRIBERS)[notice]
  for _, topic in ipairs(topics and cjson.decode(topics) or {}) do
    outbox.put(topic, notice .. '|' .. clock.ms .. '|' .. subject)
  end
end

-- Whoever takes an item has it for `lease_ms`, after which it is due again.
function outbox.take(topic, most, lease_ms)
  local items = redis.call('ZRANGEBYSCORE', key.OUTBOX .. topic, '-inf', clock.ms, 'LIMIT', 0, most)
  for _, item in ipairs(items) do outbox.put(topic, item, clock.ms + lease_ms) end
  return items
end
