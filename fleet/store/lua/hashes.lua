-- Hashes, read once for each call, and counters, written once at its end.
local hashes = {}

local cached, increments = {}, {}
local counts = {} -- fields that were read singly, of hashes too large to read whole

function hashes.get(name)
  if not cached[name] then
    local flat, fields = redis.call('HGETALL', name), {}
    for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
    cached[name] = fields
  end
  return cached[name]
end

-- A field set to false is deleted.
function hashes.set(name, changes)
  local known, written, deleted = cached[name], nil, nil
  counts[name] = nil
  for field, value in pairs(changes) do
    if value then
      written = written or {}
      written[#written + 1], written[#written + 2] = field, value
    elseif not known or known[field] then
      deleted = deleted or {}
      deleted[#deleted + 1] = field
    end
    if known then known[field] = value or nil end
  end
  if written then redis.call('HSET', name, unpack(written)) end
  if deleted then redis.call('HDEL', name, unpack(deleted)) end
end

-- New hashes that are all the same. Numbers are spelt once, since Redis is slow to spell them.
function hashes.create_alike(prefix, ids, fields)
  local flat = {}
  for field, value in pairs(fields) do
    flat[#flat + 1], flat[#flat + 2] = field, type(value) == 'number' and string.format('%d', value) or value
  end
  for _, id in ipairs(ids) do
    local name = prefix .. id
    cached[name] = nil
    redis.call('HSET', name, unpack(flat))
  end
end

function hashes.delete(name)
  cached[name], counts[name], increments[name] = nil, nil, nil
  redis.call('DEL', name)
end

function hashes.add(name, field, amount)
  local pending = increments[name] or {}
  increments[name], pending[field] = pending, (pending[field] or 0) + amount
end

local function stored_count(name, field)
  if cached[name] then return tonumber(cached[name][field]) or 0 end
  local read = counts[name] or {}
  counts[name], read[field] = read, read[field] or tonumber(redis.call('HGET', name, field)) or 0
  return read[field]
end

function hashes.count(name, field)
  return stored_count(name, field) + (increments[name] and increments[name][field] or 0)
end

-- A counter that returns to zero is removed, so that a fleet at rest leaves nothing behind.
function hashes.flush()
  for name, pending in pairs(increments) do
    for field, amount in pairs(pending) do
      if amount ~= 0 and redis.call('HINCRBY', name, field, amount) == 0 then redis.call('HDEL', name, field) end
    end
  end
end
