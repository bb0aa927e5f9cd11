-- Reads a chunk of runs at one moment: each one's record, and the entries at some positions of its journal.

local records, entries = {}, {}
for index, id in ipairs(request.runs) do
  records[index] = runs.get(id) or false
  for _, position in ipairs(request.positions) do
    entries[#entries + 1] = redis.call('LINDEX', key.JOURNAL .. id, position)
  end
end
return call.answer({ runs = records }, entries)
