-- Money and tokens are held before a model call and settled after it, against every account that
-- binds the run: its tenant's, its batch's, and those of the runs above it that have a max_cost.
--
-- A hold counts against the current day and month. Its charge goes to the day and month in which it was taken.
local holds = { released = {} }

local LOW = 0.8
local tenant_accounts = {}

local function tenant_account(name)
  local tenant = policy.tenant(name)
  tenant_accounts[name] = tenant_accounts[name] or {
    name = 'tenant:' .. name,
    nanos = tonumber(tenant.budget_nanos),
    tokens = tonumber(tenant.tokens),
    window = tenant.window or 'total',
    stops = tenant.on_empty == 'stop',
  }
  return tenant_accounts[name]
end

local function capped_account(name, stops)
  return { name = name, nanos = tonumber(redis.call('HGET', key.ACCOUNT .. name, 'cap')), window = 'total', stops = stops }
end

-- `owner` is a run or a lane, and `caps` the ids of runs.
function holds.accounts(owner, caps)
  local accounts = { tenant_account(owner.tenant) }
  if owner.batch then accounts[2] = capped_account('batch:' .. owner.batch, false) end
  for _, id in ipairs(caps) do accounts[#accounts + 1] = capped_account('run:' .. id, true) end
  return accounts
end

function holds.set_cap(name, nanos)
  redis.call('HSET', key.ACCOUNT .. name, 'cap', nanos)
  holds.released[name] = true
end

-- Why the account cannot cover the amounts now, if it cannot. `exhausted` means not even once
-- the other holds are released. Sums go back as text, since cjson keeps only 14 digits.
function holds.shortfall(account, amounts)
  local found
  for _, unit in ipairs({ 'nanos', 'tokens' }) do
    local limit, needed = account[unit], amounts[unit]
    if limit and needed then
      local name, window = key.ACCOUNT .. account.name, clock.windows()[account.window]
      local spent = hashes.count(name, unit .. ':' .. window)
      local held = hashes.count(name, 'held_' .. unit)
      if spent + held + needed > limit then
        found = {
          account = account.name, unit = unit, window = account.window, exhausted = spent + needed > limit,
          limit = string.format('%d', limit), spent = string.format('%d', spent),
          held = string.format('%d', held), needed = string.format('%d', needed),
          unconfirmed = string.format('%d', unit == 'nanos' and hashes.count(name, 'unconfirmed:' .. window) or 0),
        }
        if found.exhausted then break end
      end
    end
  end
  return found
end

function holds.take(run, accounts, amounts, model)
  local hold = {
    accounts = {}, nanos = amounts.nanos or 0, tokens = amounts.tokens, model = model, version = amounts.version,
    windows = clock.windows(), began_ms = clock.ms,
  }
  for index, account in ipairs(accounts) do
    hold.accounts[index] = account.name
    hashes.add(key.ACCOUNT .. account.name, 'held_nanos', hold.nanos)
    hashes.add(key.ACCOUNT .. account.name, 'held_tokens', hold.tokens)
  end
  hold.nanos = string.format('%d', hold.nanos)
  redis.call('HSET', key.HOLDS, run.id, cjson.encode(hold))
end

function holds.of(run)
  local stored = redis.call('HGET', key.HOLDS, run.id)
  return stored and cjson.decode(stored)
end

-- Announces once for each window and limit, so that a top-up arms it again.
function holds.announce(notice, account)
  local occasion = clock.windows()[account.window] .. '|' .. (account.nanos or '') .. '|' .. (account.tokens or '')
  if redis.call('HGET', key.ACCOUNT .. account.name, notice) == occasion then return end
  redis.call('HSET', key.ACCOUNT .. account.name, notice, occasion)
  outbox.announce(notice, account.name)
end

local function warn_if_low(account)
  for _, unit in ipairs({ 'nanos', 'tokens' }) do
    local limit = account[unit]
    if limit and hashes.count(key.ACCOUNT .. account.name, unit .. ':' .. clock.windows()[account.window]) >= LOW * limit then
      return holds.announce('budget.low', account)
    end
  end
end

local function record(run, hold, counts)
  local ledger, row = key.LEDGER .. hold.windows.day, run.tenant .. '|' .. hold.model .. '|'
  local version_ledger, version_row = key.VERSION_LEDGER .. hold.windows.day, hold.version and hold.version .. '|' .. row
  for name, amount in pairs(counts) do
    hashes.add(ledger, row .. name, amount)
    if version_row then hashes.add(version_ledger, version_row .. name, amount) end
  end
  hashes.add(key.DAILY_SPEND, hold.windows.day, (counts.nanos or 0) + (counts.unconfirmed_nanos or 0))
  if next(counts) then redis.call('SADD', key.LEDGER_DAYS, hold.windows.day) end
end

-- `bill` has nanos, tokens and counts for the ledger. With none, usage never arrived, and the whole
-- hold is charged as unconfirmed. A hold is settled once, because settling removes it. Returns the hold.
function holds.settle(run, bill)
  local hold = holds.of(run)
  if not hold then return end
  redis.call('HDEL', key.HOLDS, run.id)
  hold.nanos = tonumber(hold.nanos)
  local charge = bill or { nanos = hold.nanos, tokens = hold.tokens, counts = { unconfirmed_nanos = hold.nanos, unconfirmed_calls = 1 } }
  for index, name in ipairs(hold.accounts) do
    local account = key.ACCOUNT .. name
    hashes.add(account, 'held_nanos', -hold.nanos)
    hashes.add(account, 'held_tokens', -hold.tokens)
    for _, window in pairs(index == 1 and hold.windows or { 'total' }) do
      hashes.add(account, 'nanos:' .. window, charge.nanos)
      hashes.add(account, 'tokens:' .. window, charge.tokens)
      if not bill then hashes.add(account, 'unconfirmed:' .. window, charge.nanos) end
    end
    if index == 2 and run.batch then
      hashes.add(account, 'unpriced_calls', charge.counts.unpriced_calls or 0)
      if not bill then hashes.add(account, 'unconfirmed-by:' .. run.tenant .. '|' .. hold.windows.day, charge.nanos) end
    end
    holds.released[name] = true
  end
  record(run, hold, charge.counts)
  warn_if_low(tenant_account(run.tenant))
  return hold
end

-- Writes spend off in the current windows, the unconfirmed first. Returns how much there was to write off.
function holds.credit(tenant, nanos)
  local account, windows = tenant_account(tenant), clock.windows()
  local name = key.ACCOUNT .. account.name
  local written_off = math.min(nanos, hashes.count(name, 'nanos:' .. windows[account.window]))
  for _, window in pairs(windows) do
    for _, field in ipairs({ 'unconfirmed:' .. window, 'nanos:' .. window }) do
      hashes.add(name, field, -math.min(written_off, hashes.count(name, field)))
    end
  end
  redis.call('HDEL', name, 'budget.low', 'budget.empty')
  holds.released[account.name] = true
  return written_off
end

local function write_off_unconfirmed(account, windows, nanos)
  local name = key.ACCOUNT .. account
  for _, window in pairs(windows) do
    local amount = math.min(nanos, hashes.count(name, 'unconfirmed:' .. window))
    hashes.add(name, 'unconfirmed:' .. window, -amount)
    hashes.add(name, 'nanos:' .. window, -amount)
  end
  redis.call('HDEL', name, 'budget.low', 'budget.empty')
  holds.released[account] = true
end

-- Writes off a batch's unconfirmed spend, or one tenant's part of it: for the batch, and for each tenant in the
-- windows that were charged. What an older release charged names no tenant, and is taken to be `tenant`'s.
function holds.credit_batch(batch, tenant)
  local name, written_off = key.ACCOUNT .. 'batch:' .. batch, 0
  local unnamed = hashes.count(name, 'unconfirmed:total')
  for field, nanos in pairs(hashes.get(name)) do
    local owner, day = string.match(field, '^unconfirmed%-by:(.*)|(.*)$')
    if owner then unnamed = unnamed - tonumber(nanos) end
    if owner and owner == (tenant or owner) then
      write_off_unconfirmed('tenant:' .. owner, { 'total', string.sub(day, 1, 7), day }, tonumber(nanos))
      hashes.add(name, field, -tonumber(nanos))
      written_off = written_off + tonumber(nanos)
    end
  end
  if tenant then write_off_unconfirmed('tenant:' .. tenant, clock.windows(), unnamed) end
  write_off_unconfirmed('batch:' .. batch, { 'total' }, written_off + unnamed)
  return written_off + unnamed
end
