-- Records what has happened, then may begin a step, park or finish. Sent twice, it acts once.
--
-- What has happened is always recorded. Only the next move can be refused: by a signal that must be
-- read first, by an account that is exhausted, for a healthier route, or by a gate, behind which the run then parks.

local run, name = runs.get(request.run), request.token .. '/' .. request.number
local repeated = run and run.commit == name
if repeated and run.outcome ~= 'refused' then return call.answer({ outcome = run.outcome }, {}) end
if not lease.is_held(run, request.token) then return call.answer({ outcome = 'lost' }, {}) end

local facts, vault = call.payloads(request.entries), request.vault and call.payload()
local memos = call.payloads(request.memos and #request.memos)
local intent = call.payloads((request.step or request.finish or {}).entries)
local reserved_for, recovered

-- A hold that an older release took does not say when its call began.
local function end_call(hold)
  local route, began_ms = hold.model, hold.began_ms or 0
  if request.advertised then limits.learn('model:' .. route, request.advertised) end
  recovered = routes.end_call(route, run, began_ms, request.answered) and route or nil
  if not request.answered then return end
  limits.count_late(run, 'model:' .. route, request.bill, request.uncounted_tokens)
  local id, provider = credentials.of(request.credentials, route)
  credentials.answered(id, provider, began_ms)
  if run.failing then runs.set(run, { failing = false }) end
end

local function record_what_happened()
  journal.append(run.id, facts)
  if request.signals_read then inbox.mark_read(run, request.signals_read) end
  if vault then shared_state.add_to_vault(run, vault) end
  for index, memo in ipairs(request.memos or {}) do shared_state.remember(run, memo, memos[index]) end
  if request.settles and provider_batches.has_call(run) then provider_batches.drop(run) end
  local hold = request.settles and holds.settle(run, request.bill)
  if hold and run.parked_call then provider_batches.close(run) elseif hold then end_call(hold) end
  reserved_for = limits.release(run, request.bill, request.uncounted_tokens)
  if request.cools then limits.cool(unpack(request.cools)) end
  if request.saved_nanos and run.batch then hashes.add(key.ACCOUNT .. 'batch:' .. run.batch, 'saved_nanos', request.saved_nanos) end
  for _, digest in ipairs(request.cache_reads or {}) do cache.note_use(run, digest) end
  if request.pauses then runs.set(run, { paused = 1 }) end
  if request.progressed and (run.deaths or run.suspected) then runs.set(run, { deaths = false, suspected = false }) end
  if request.has_workspace then runs.set(runs.get(runs.root_id(run.id)), { workspace = 1 }) end
  for _, outcome in ipairs(run.batch and request.tool_outcomes or {}) do
    batches.note_outcome(run.batch, 'calls of ' .. outcome[1], outcome[2])
  end
  for _, notice in ipairs(request.notices or {}) do outbox.announce(notice, run.id) end
  if request.untraced then outbox.put('traces', request.untraced[1], clock.ms + request.untraced[2]) end
end

-- A cancel of a whole tree, batch or tenant binds at once, before the sweep reaches this run.
local function inherit_cancel()
  local above = runs.flagged(run, 'cancel')
  local tenant = policy.cancelling(run.tenant)
  if above or tenant or (run.batch and batches.is_cancelling(run.batch)) then
    lifecycle.cancel(run, (above and above.cancel or tenant) == 'now')
  end
end

local function spawn(step)
  children.set_pace(run, step.pace)
  for _, given in ipairs(step.children) do
    local child = runs.get(given.id)
    if child then
      lifecycle.reopen(child, given.redefined and call.payload())
    else
      child = runs.create(given.id, {
        status = 'queued', tenant = run.tenant, batch = run.batch, queue = given.queue, need = given.need,
        rank = tonumber(run.rank) + string.match(given.id, '%d+$'),
      })
      journal.append(child.id, { call.payload() })
      redis.call('RPUSH', children.list_of(run), child.id)
    end
    if children.adopt(run, child, step.pace.background) then lifecycle.admit(child) end
  end
  runs.set(run, { spawned = 1 })
end

local function begin(step)
  if step.cache_key and cache.has(step.cache_key) then return { outcome = 'refused' } end
  local need, hold, accounts = step.need or '', step.hold, nil
  if hold then
    local capped = {}
    for index, cap in ipairs(hold.caps or {}) do
      capped[index] = cap[1]
      redis.call('HSETNX', key.ACCOUNT .. 'run:' .. cap[1], 'cap', cap[2])
    end
    accounts = holds.accounts(run, capped)
    local priced
    for _, account in ipairs(accounts) do priced = priced or (account.nanos and account.name) end
    if priced and not hold.nanos then return { outcome = 'refused', unpriced = priced } end
    credentials.review_for(request.credentials)
    local fallback = gates.better_route(step, priced)
    if fallback then return { outcome = 'refused', fallback = fallback } end
  end

  local block = gates.before_step(run, step, accounts, reserved_for == need)
  if block and block.exhausted then return { outcome = 'refused', exhausted = block.exhausted } end
  if block then
    lifecycle.block(run, block, gates.lane_for(run, step, block), hold)
    return { outcome = 'parked', reason = block.why }
  end
  if gates.is_for_another_key(need, request.credentials) then
    lifecycle.ready(run, gates.lane_for(run, step, {}))
    return { outcome = 'parked' }
  end

  limits.take(run, need, step.likely_tokens or 0, false, reserved_for == need, hold and hold.tokens)
  if step.gathering then
    holds.take(run, accounts, hold, string.sub(need, #'gather:' + 1))
    runs.set(run, { parked_call = 1 })
    provider_batches.gather(run, step.gathering, call.payload())
  elseif hold and not step.only_asks then
    local route = string.sub(need, #'model:' + 1)
    holds.take(run, accounts, hold, route)
    routes.begin_call(route, run)
  end
  if step.flight then cache.lead(run, step.flight) end
  if step.uses_share then lanes.charge(run.queue, run.tenant) end
  journal.append(run.id, intent)
  if step.acts and not run.acted then runs.set(run, { acted = 1 }) end
  if step.memo then shared_state.remember_if_new(run, step.memo, call.payload()) end
  if step.children then spawn(step) end
  return { outcome = 'begun' }
end

local function park(wait)
  if wait.reason == 'waiting_batch' and not provider_batches.await(run, wait.give_up_ms) then return { outcome = 'refused' } end
  if not wait.reason then
    lifecycle.ready(run, '')
  elseif wait.cool_ms then
    limits.cool(wait.need, wait.cool_ms)
    lifecycle.block(run, { resource = wait.need, why = wait.reason, due_ms = clock.ms + wait.cool_ms }, wait.need)
  else
    inbox.set_question(run, wait.question)
    lifecycle.park(run, wait.reason, wait.need or '', wait.until_ms)
  end
  if wait.note then runs.note(run, call.payload()) end
  if wait.cancels_children and not run.cancel then
    runs.set(run, { halted = 1 })
    sweeps.add('cancel', children.list_of(run))
  end
  return { outcome = 'parked', reason = wait.reason }
end

local function tally(version, counts)
  for name, amount in pairs(counts) do hashes.add(key.VERSIONS, version .. '|' .. name, amount) end
  redis.call('HSETNX', key.VERSIONS, version .. '|first_ms', clock.ms)
  redis.call('HSET', key.VERSIONS, version .. '|last_ms', clock.ms)
end

-- A run never ends before its children. One that tries, as a crashed run does, cancels them and waits.
local function finish(ending)
  if run.open then return park({ reason = 'waiting_children', cancels_children = true }) end
  if ending.reason ~= 'crashed' and inbox.has_message(run) then return { outcome = 'refused' } end
  journal.append(run.id, intent)
  if ending.history then shared_state.add_to_history(run, call.payload()) end
  for _, digest in ipairs(ending.to_cache or {}) do cache.put(run, digest, call.payload()) end
  if ending.reusable_as then
    redis.call('SET', key.REUSE .. ending.reusable_as, run.id, 'PX', retention.keep_ms())
  end
  for _, notice in ipairs(ending.notices or {}) do outbox.announce(notice, run.id) end
  if ending.had_tool_errors or ending.had_warnings then
    runs.set(run, { tool_errors = ending.had_tool_errors and 1, warnings = ending.had_warnings and 1 })
  end
  if ending.version then tally(ending.version, ending.tally) end
  if not (run.batch or runs.parent_id(run.id)) then hashes.add(key.META, 'single_' .. ending.status, 1) end
  lifecycle.finish(run, ending.status, ending.reason or '')
  return { outcome = 'finished' }
end

if not repeated then record_what_happened() end
if not request.park or not request.park.question then inbox.set_question(run, nil) end

local answer
if request.finish then
  answer = finish(request.finish)
else
  if not run.cancel then inherit_cancel() end
  -- A run that is handed on to another worker takes its unread signals with it.
  local hands_on = request.park and (not request.park.reason or request.park.cool_ms)
  if not (request.park or request.step) then
    answer = { outcome = 'recorded' }
  elseif run.alert and not hands_on then
    answer = { outcome = 'refused' }
  elseif request.park then
    answer = park(request.park)
  else
    answer = begin(request.step)
  end
  answer.watched = journal.notify(run.id)
end
answer.recovered = recovered
runs.set(run, { commit = name, outcome = answer.outcome })
return call.answer(answer, run.lease and inbox.peek(run) or {})
