-- The moves of a run's life, each made of what the modules above do with their own keys.
local lifecycle = {}

local SUSPECT_AFTER_DEATHS = 2

local function is_suspect(run)
  return (tonumber(run.deaths) or 0) >= SUSPECT_AFTER_DEATHS and not run.cancel
end

-- Takes the run out of wherever it is: a worker's hands, a timer or a lane.
local function withdraw(run)
  if run.lease then return lease.revoke(run) end
  timers.cancel('run|' .. run.id)
  lanes.remove(run)
  if is_suspect(run) then redis.call('ZREM', key.SUSPECTS .. run.queue, run.id) end
end

local function enqueue(run, order)
  if not is_suspect(run) then return lanes.add(run, order) end
  redis.call('ZADD', key.SUSPECTS .. run.queue, clock.ms, run.id)
  lanes.woken[run.queue] = (lanes.woken[run.queue] or 0) + 1
end

local function count_as_open(run, sign)
  if not run.home then return end
  local home = lanes.home_of(run)
  hashes.add(key.LANE_STATE .. home, 'open', sign)
  if sign < 0 and lanes.state(home).why == 'open_jobs' then lanes.wake(home) end
end

-- Lets a queued run go, unless an earlier turn of its session is still open.
function lifecycle.admit(run, order)
  if not run.session or shared_state.join_session(run) then
    enqueue(run, order)
  else
    runs.set(run, { behind = 1 })
  end
end

function lifecycle.start(run, token, duration_ms, suspected)
  local first_time = not run.rank
  lease.grant(run, token, duration_ms)
  runs.move(run, {
    status = 'running', lease = token, suspected = suspected and 1, claimed = 1,
    rank = first_time and clock.us or nil, home = first_time and (run.need or '') or nil,
  })
  if first_time then count_as_open(run, 1) end
end

function lifecycle.ready(run, need)
  withdraw(run)
  if run.status ~= 'queued' then runs.move(run, { status = 'queued' }) end
  runs.set(run, { need = need })
  enqueue(run)
end

-- A run that waits for a person is not `timed`, even if the question has a deadline. One that waits for a
-- provider batch is, since it goes on by itself.
function lifecycle.park(run, reason, need, due_ms)
  withdraw(run)
  cache.let_go(run, reason)
  local timed = (due_ms and not run.question) or run.parked_call and reason == 'waiting_batch'
  runs.move(run, { status = 'waiting', reason = reason, need = need, timed = timed and 1 })
  if due_ms then timers.set('run|' .. run.id, due_ms) end
end

-- Parks the run in the lane of what it needs, and puts that lane to sleep.
function lifecycle.block(run, block, need, amounts)
  lifecycle.park(run, block.why, string.find(block.resource, '^run:') and block.resource or need)
  local lane = lanes.named(lanes.id_of(run))
  lanes.add(run)
  if block.why == 'waiting_budget' then
    hashes.set(key.LANE_STATE .. lane.id, { nanos = amounts.nanos or false, tokens = amounts.tokens })
  end
  gates.sleep(lane, block)
end

-- Its worker is gone. Only a death while it ran as the worker's one suspect can condemn a run.
function lifecycle.take_back(run)
  local deaths = tonumber(run.deaths) or 0
  runs.set(run, { deaths = (deaths < SUSPECT_AFTER_DEATHS or run.suspected) and deaths + 1 or deaths })
  local hold = not run.parked_call and holds.settle(run, nil)
  if hold then routes.end_call(hold.model, run) end
  lifecycle.ready(run, '')
end

local function release(run)
  withdraw(run)
  provider_batches.drop(run)
  cache.let_go(run)
  inbox.set_question(run, nil)
  count_as_open(run, -1)
  local following = run.session and shared_state.leave_session(run)
  if following then
    runs.set(following, { behind = false })
    enqueue(following)
  end
end

-- Sends a run that no worker has seen to the back of its session.
function lifecycle.admit_again(run, order)
  release(run)
  lifecycle.admit(run, order)
end

local function tell_parent(run)
  local parent = runs.get(runs.parent_id(run.id))
  local joined, following = children.ended(parent, run)
  if following then enqueue(following) end
  if joined and parent.reason == 'waiting_children' then lifecycle.ready(parent, '') end
end

function lifecycle.finish(run, status, reason)
  release(run)
  inbox.clear(run)
  runs.move(run, { status = status, reason = reason, paused = false, deaths = false, behind = false, failing = false })
  redis.call('PUBLISH', key.DONE_CHANNEL .. run.id, '')
  journal.notify(run.id)
  if runs.parent_id(run.id) then return tell_parent(run) end
  outbox.announce('run.finished', run.id)
  history.note_finished(run.id)
  if not run.batch then return retention.keep('run|' .. run.id, clock.ms) end
  if status ~= 'cancelled' then batches.note_outcome(run.batch, 'jobs', status == 'succeeded') end
  if hashes.count(key.BATCH .. run.batch, 'open') == 0 then batches.review(run.batch) end
end

-- A run that no worker has seen ends here. Any other is told, and ends by its own last commit.
function lifecycle.cancel(run, now)
  if runs.is_finished(run) or run.cancel == 'now' or (run.cancel and not now) then return false end
  if not run.claimed then
    lifecycle.finish(run, 'cancelled', 'stopped')
    return true
  end
  if not run.lease then withdraw(run) end
  runs.set(run, { cancel = now and 'now' or 'soon' })
  inbox.post(run, now and 'abort' or 'cancel', nil, true)
  inbox.set_question(run, nil)
  if run.open then sweeps.add(now and 'abort' or 'cancel', children.list_of(run)) end
  if not run.lease then
    lifecycle.ready(run, '')
  elseif now then
    redis.call('SADD', key.ABORTS, run.lease)
  end
  return true
end

function lifecycle.can_reopen(run)
  return not (run.invalid or run.forgotten or shared_state.has_lost_vault(run))
end

-- Makes a failed or cancelled run queued again. The caller lets it go. A new definition brings its own need and cap.
function lifecycle.reopen(run, redefined)
  sweeps.drop_cancels(children.list_of(run))
  runs.move(run, { status = 'queued', cancel = false, dropped = false, need = (run.claimed or redefined) and '' or nil })
  if run.claimed then inbox.post(run, 'retry', nil, true) end
  if redefined then
    inbox.post(run, 'redefine', redefined, true)
    redis.call('HDEL', key.ACCOUNT .. 'run:' .. run.id, 'cap')
  end
  count_as_open(run, 1)
  if runs.parent_id(run.id) then return end
  if run.batch then batches.review(run.batch) else redis.call('ZREM', key.EXPIRIES, 'run|' .. run.id) end
end

-- Removes every trace of a run that no worker holds and that has no open children.
function lifecycle.erase(run)
  if not runs.is_finished(run) then release(run) end
  inbox.clear(run)
  runs.tally(run, -1)
  lifecycle.erase_payloads(run)
  hashes.delete(key.ACCOUNT .. 'run:' .. run.id)
  redis.call('ZREM', key.LOOSE_RUNS, run.id)
  if run.noted then redis.call('HDEL', key.NOTES, run.id) end
  if not runs.parent_id(run.id) then history.note_erased(run) end
  hashes.delete(key.RUN .. run.id)
end

function lifecycle.erase_payloads(run)
  journal.delete(run.id)
  shared_state.erase(run.id)
  cache.erase(run.id)
  if run.spawned then sweeps.add('erase', children.list_of(run)) end
  if not run.workspace then return end
  local heir = revisions.another_kept(run)
  if heir then runs.set(heir, { workspace = 1 }) else outbox.put('workspaces', run.tenant .. '|' .. run.id) end
end

local SWEEP = {
  cancel = function(run) lifecycle.cancel(run, false) end,
  abort = function(run) lifecycle.cancel(run, true) end,
  cancel_unlaunched = function(run) return run.unlaunched and lifecycle.cancel(run, false) end,
  erase = function(run)
    runs.set(run, { batch = false }) -- an expired batch counts nothing, and its name may be in use again
    lifecycle.erase(run)
  end,
  -- Cancels the rows that the batch's file no longer has. One that comes back is reopened.
  drop = function(run)
    local batch = batches.get(run.batch)
    if (batch.submitting and batch.settled ~= batch.edition) or run.edition == batch.edition then return end
    if lifecycle.cancel(run, false) then runs.set(run, { dropped = 1 }) end
  end,
}

function lifecycle.sweep(budget, only)
  return sweeps.advance(
    budget,
    only,
    function(operation, run) SWEEP[operation](run) end,
    function(operation, list) return operation == 'erase' and redis.call('UNLINK', list) end
  )
end
