-- A run's record, which holds no payload, and the counts that follow from its status.
local runs = {}

local FINISHED = { succeeded = true, failed = true, cancelled = true }

function runs.get(id)
  local run = hashes.get(key.RUN .. id)
  run.id = id
  return run.status and run or nil
end

-- Those of the runs that exist, by id. Usually none does, which one command can tell.
function runs.existing(ids)
  local names, found = {}, {}
  for index, id in ipairs(ids) do names[index] = key.RUN .. id end
  if redis.call('EXISTS', unpack(names)) == 0 then return found end
  for _, id in ipairs(ids) do found[id] = runs.get(id) end
  return found
end

function runs.set(run, changes)
  hashes.set(key.RUN .. run.id, changes)
end

function runs.is_finished(run)
  return FINISHED[run.status]
end

function runs.parent_id(id)
  return string.find(id, '.', 1, true) and string.match(id, '^(.+)%.%d+$')
end

function runs.root_id(id)
  return string.match(id, '^[^.]+')
end

-- The nearest of the run and its ancestors that has the flag.
function runs.flagged(run, flag)
  while run and not run[flag] do
    local parent = runs.parent_id(run.id)
    run = parent and runs.get(parent)
  end
  return run
end

-- Adds the run to the counts of its status (1), or takes it out of them (-1), or adds several like it.
function runs.tally(run, sign)
  local state, is_root = run.status .. ':' .. (run.reason or ''), not runs.parent_id(run.id)
  if not FINISHED[run.status] then hashes.add(key.COUNTS, state, sign) end
  if run.status == 'running' or (run.status == 'queued' and is_root) then
    hashes.add(key.TENANT_LOAD .. run.tenant, run.status, sign)
  end
  if not run.batch then return end
  local batch = key.BATCH .. run.batch
  if run.status == 'running' or run.timed then hashes.add(batch, 'busy', sign) end
  if is_root and not FINISHED[run.status] then hashes.add(batch, 'open', sign) end
  if is_root and tonumber(run.edition) == tonumber(hashes.get(batch).edition) then
    hashes.add(batch, 'rows:' .. state, sign)
    if run.status == 'succeeded' and run.tool_errors then hashes.add(batch, 'with:tool_errors', sign) end
    if run.status == 'succeeded' and run.warnings then hashes.add(batch, 'with:warnings', sign) end
  end
end

function runs.create(id, fields)
  local run = hashes.get(key.RUN .. id)
  run.id, fields.created = id, clock.ms
  runs.set(run, fields)
  runs.tally(run, 1)
  return run
end

-- Roots whose records are all the same. Returns the first.
function runs.create_alike(ids, fields)
  fields.created = clock.ms
  hashes.create_alike(key.RUN, ids, fields)
  fields.id = ids[1]
  runs.tally(fields, #ids)
  return fields
end

-- `changes` holds the new status, and whatever else changes with it.
function runs.move(run, changes)
  if not TRANSITIONS[run.status][changes.status] then
    error('run ' .. run.id .. ' cannot go from ' .. run.status .. ' to ' .. changes.status)
  end
  if run.noted then redis.call('HDEL', key.NOTES, run.id) end
  changes.reason, changes.timed, changes.noted = changes.reason or false, changes.timed or false, false
  changes.since = clock.ms
  runs.tally(run, -1)
  runs.set(run, changes)
  runs.tally(run, 1)
end

-- Says why the run waits. Kept apart, because one long field would triple the size of the record.
function runs.note(run, payload)
  redis.call('HSET', key.NOTES, run.id, payload)
  runs.set(run, { noted = 1 })
  if run.batch and run.timed then hashes.set(key.BATCH .. run.batch, { backing_off = run.id }) end
end
