-- Frees a finished batch. Answers how many unfinished jobs stand in the way.

local batch = load('batch', request.batch)
if not batch or batch.forgetting then return cmsgpack.pack(0) end
-- A stored chore may still have to tell other batches how these jobs ended.
local busy = unfinished(batch) + (batch.cancelling and 1 or 0) + (batch.admitting and 1 or 0)
-- A submission under way has skipped the jobs that it found here, and may have linked to them.
busy = busy + call('EXISTS', prefix .. 'submitting:' .. batch._id)
for _, stored in ipairs(call('LRANGE', prefix .. 'chores', 0, -1)) do
  if (cmsgpack.unpack(stored).parent or ''):match('^@?([^/]*)') == batch._id then busy = busy + 1 end
end
if busy > 0 then return cmsgpack.pack(busy) end
for state in pairs(FINAL) do counts[state] = -number(batch[state]) end
set(batch, 'forgetting', 1)
call('ZREM', prefix .. 'batches', batch._id)
call('RPUSH', prefix .. 'chores', cmsgpack.pack({kind = 'forget', batch = batch._id}))
event('batch forgotten', batch._id)
return finish(0)
