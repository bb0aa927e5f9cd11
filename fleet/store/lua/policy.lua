-- What the operator allows: the fleet's numbers, and each tenant's.
local policy = {}

local MOST_TURNS_OWED = 20
local tenants, cancelling = {}, {}

function policy.number(name)
  return tonumber(hashes.get(key.POLICY)[name]) or DEFAULT_POLICY[name]
end

-- `fleet tenant set` wins over the tenant's entry in config.yaml, which wins over the defaults there.
function policy.tenant(name)
  if not tenants[name] then
    local merged = {}
    for _, layer in ipairs({ key.TENANT_DECLARED .. '*', key.TENANT_DECLARED .. name, key.TENANT .. name }) do
      for field, value in pairs(hashes.get(layer)) do merged[field] = value end
    end
    tenants[name] = merged
  end
  return tenants[name]
end

-- 'now' or 'soon' while all the tenant's work is being cancelled.
function policy.cancelling(name)
  if cancelling[name] == nil then cancelling[name] = redis.call('GET', key.TENANT_CANCELLING .. name) end
  return cancelling[name]
end

-- A tenant's turn costs it this much of the fair order's time.
function policy.turn_cost(name)
  return 1 / (tonumber(policy.tenant(name).weight) or 1)
end

-- How much of that time a tenant may be owed for having waited, so that it cannot save up for a burst.
function policy.most_credit(name)
  return MOST_TURNS_OWED * policy.turn_cost(name)
end
