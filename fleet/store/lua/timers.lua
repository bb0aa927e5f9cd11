-- Times at which a run becomes ready ('run|ID') or the lanes asleep on a resource wake ('wake|NAME').
local timers = {}

-- Of two times for one timer, the sooner stands.
function timers.set(name, due_ms)
  redis.call('ZADD', key.TIMERS, 'LT', math.ceil(due_ms), name)
end

function timers.cancel(name)
  redis.call('ZREM', key.TIMERS, name)
end

function timers.take_due(most)
  local due = redis.call('ZRANGEBYSCORE', key.TIMERS, '-inf', clock.ms, 'LIMIT', 0, most)
  if due[1] then redis.call('ZREM', key.TIMERS, unpack(due)) end
  return due
end

function timers.next_due_ms()
  return tonumber(redis.call('ZRANGE', key.TIMERS, 0, 0, 'WITHSCORES')[2])
end
