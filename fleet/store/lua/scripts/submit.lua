-- Accepts a chunk of jobs, whole or not at all. A run's id stands for its job, so sending one
-- again adds nothing. Each submission to a batch is a new edition, which lists its rows afresh.

local batch = request.batch and batches.get(request.batch)
if batch then
  if batch.submitting ~= request.submission then return call.answer({ refused = 'overtaken' }) end
  if redis.call('LLEN', key.BATCH_ROWS .. request.batch) > request.offset then return call.answer({ added = 0 }) end
end

-- A row under an old definition starts again under the new one, unless that could repeat an effect.
local function is_replaced(run, job)
  if not batch or run.definition == job.definition then return false end
  local is_settled = run.status == 'succeeded' or (run.status == 'cancelled' and not run.dropped) or run.forgotten
  return not (is_settled or run.acted or run.workspace or run.lease)
end

local arriving = {}
for _, job in ipairs(request.jobs) do
  local run = runs.get(job.id)
  if run and run.body ~= job.body then return call.answer({ refused = 'conflict', run = job.id }) end
  if not run and not job.invalid then arriving[job.tenant] = (arriving[job.tenant] or 0) + 1 end
end
for tenant, count in pairs(arriving) do
  if request.no_room then return call.answer({ refused = 'no_room' }) end
  local most, queued = tonumber(policy.tenant(tenant).max_queued), hashes.count(key.TENANT_LOAD .. tenant, 'queued')
  if most and queued + count > most then
    return call.answer({ refused = 'max_queued', tenant = tenant, most = most, queued = queued, count = count })
  end
end

local function create(job, payload, order)
  local run = runs.create(job.id, {
    status = job.invalid and 'failed' or 'queued', reason = job.invalid and 'invalid_job', invalid = job.invalid and 1,
    tenant = job.tenant, queue = job.queue, need = job.need, session = job.session, body = job.body,
    definition = job.definition, batch = request.batch, edition = batch and batch.edition,
  })
  journal.append(run.id, job.invalid and { payload, call.payload() } or { payload })
  if not job.invalid then lifecycle.admit(run, order) end
  if not batch then redis.call('ZADD', key.LOOSE_RUNS, clock.ms, run.id) end
end

local function list_again(run, job)
  if job.invalid then call.payload() end
  runs.tally(run, -1)
  runs.set(run, { edition = batch.edition })
  runs.tally(run, 1)
  if run.dropped and run.status == 'cancelled' and not run.forgotten then
    lifecycle.reopen(run)
    lifecycle.admit(run)
  end
end

local rows, added = {}, {}
for order, job in ipairs(request.jobs) do
  local run, payload = runs.get(job.id), call.payload()
  if run and is_replaced(run, job) then
    lifecycle.erase(run)
    create(job, payload, order)
  elseif not run then
    create(job, payload, order)
    added[#added + 1] = job.id
  elseif batch then
    list_again(run, job)
  end
  rows[order] = job.numbered and '#' .. job.id or job.id
end

for tenant in pairs(arriving) do redis.call('SADD', key.TENANTS, tenant) end
if batch then
  redis.call('RPUSH', key.BATCH_ROWS .. request.batch, unpack(rows))
  if added[1] then redis.call('RPUSH', key.BATCH_RUNS .. request.batch, unpack(added)) end
  batches.review(request.batch)
end
return call.answer({ added = #added })
