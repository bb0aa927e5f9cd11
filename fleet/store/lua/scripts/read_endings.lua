-- For each root that has finished, the version that history has of it, or else some entries of its journal.

local versions, entries = {}, {}
for index, id in ipairs(request.roots) do
  local status, moved = unpack(redis.call('HMGET', key.RUN .. id, 'status', 'moved'))
  local is_here = runs.is_finished({ status = status }) and not moved
  versions[index] = moved
  for _, position in ipairs(request.positions) do
    entries[#entries + 1] = is_here and redis.call('LINDEX', key.JOURNAL .. id, position) or false
  end
end
return call.answer({}, versions, entries)
