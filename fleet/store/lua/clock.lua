-- The one clock of the fleet is Redis's own, read once for each call.
local clock = {}

local DAY_MS = 86400000
local time = redis.call('TIME')
clock.us = time[1] * 1000000 + time[2]
clock.ms = math.floor(clock.us / 1000)

-- Between the requests of one call, since turns are taken in the order of `clock.us`.
function clock.tick()
  clock.us = clock.us + 1
end

-- By the usual count of days in 400-year eras.
local function windows_of(ms)
  local days = math.floor(ms / DAY_MS) + 719468
  local era, day_of_era = math.floor(days / 146097), days % 146097
  local leap_days = math.floor(day_of_era / 1460) - math.floor(day_of_era / 36524) + math.floor(day_of_era / 146096)
  local year = math.floor((day_of_era - leap_days) / 365)
  local since_march = day_of_era - (365 * year + math.floor(year / 4) - math.floor(year / 100))
  local month = math.floor((5 * since_march + 2) / 153)
  local day = since_march - math.floor((153 * month + 2) / 5) + 1
  local name = string.format('%d-%02d', era * 400 + year + (month >= 10 and 1 or 0), (month + 2) % 12 + 1)
  return { total = 'total', month = name, day = string.format('%s-%02d', name, day) }
end

-- The names of the budget windows that now falls in.
local windows = {}
function clock.windows()
  windows[clock.ms] = windows[clock.ms] or windows_of(clock.ms)
  return windows[clock.ms]
end

function clock.next_midnight_ms()
  return (math.floor(clock.ms / DAY_MS) + 1) * DAY_MS
end
