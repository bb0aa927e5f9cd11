-- A finished tree moves to the SQL history, and its root's record shrinks to a marker.
--
-- The outbox names the roots whose rows in history may be out of date. Whoever takes one stamps it, copies it,
-- and then asks Redis to drop it, which happens only if the stamp still fits. Invariants:
--   * A marker's `moved` is the version that history has. While it is there, the tree does not change.
--   * History has rows only for a root that is `moved`, or `copied`, or named in the outbox.
--   * A note never brings an item's time forward, so nobody deletes a tree's rows while another may be writing them.
local history = {}

history.TOPIC = 'history'
local SETTLE_MS = 5000 -- in which whoever waits for the result reads it from Redis

-- What scripts need in order to count, resubmit, revise and expire a run without its journal.
local IN_MARKER = {
  'status', 'reason', 'tenant', 'batch', 'edition', 'session', 'body', 'revised', 'workspace', 'forgotten',
  'tool_errors', 'warnings',
}
local ALSO_IF_UNSUCCESSFUL = { 'definition', 'acted', 'dropped', 'invalid' }

function history.note(id, after_ms)
  redis.call('ZADD', key.OUTBOX .. history.TOPIC, 'GT', clock.ms + (after_ms or SETTLE_MS), id)
end

function history.acknowledge(id)
  redis.call('ZREM', key.OUTBOX .. history.TOPIC, id)
end

function history.note_finished(id)
  if hashes.get(key.META).keeps_history then history.note(id) end
end

function history.note_erased(root)
  if root.moved or root.copied then history.note(root.id, 0) else history.acknowledge(root.id) end
end

-- A finished tree changes only by being retried, forgotten or erased, and each of those spoils its stamp.
function history.stamp_of(root, version)
  return table.concat({ version, root.status, root.since or '', root.forgotten or '' }, '|')
end

function history.is_unchanged(root, version)
  return root ~= nil and root.copied == history.stamp_of(root, version)
end

function history.drop(root, version)
  local marker = { moved = version }
  for _, field in ipairs(IN_MARKER) do marker[field] = root[field] end
  for _, field in ipairs(root.status == 'succeeded' and {} or ALSO_IF_UNSUCCESSFUL) do marker[field] = root[field] end
  journal.delete(root.id)
  shared_state.erase(root.id)
  if root.spawned then sweeps.add('erase', children.list_of(root)) end
  hashes.delete(key.ACCOUNT .. 'run:' .. root.id)
  hashes.delete(key.RUN .. root.id)
  hashes.set(key.RUN .. root.id, marker)
  if root.batch then return end
  redis.call('ZREM', key.LOOSE_RUNS, root.id)
  redis.call('ZREM', key.EXPIRIES, 'run|' .. root.id)
end

-- Makes a marker a whole record again. What the marker says is the newer, and stands.
function history.restore(root, record)
  for _, field in ipairs(IN_MARKER) do record[field] = root[field] or false end
  record.moved, record.copied = false, 1
  runs.set(root, record)
  history.note(root.id)
  if root.batch then return end
  redis.call('ZADD', key.LOOSE_RUNS, root.created, root.id)
  retention.keep('run|' .. root.id, tonumber(root.since or root.created))
end
