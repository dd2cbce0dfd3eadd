-- Deletes a finished batch. It returns {unfinished = true} or {needed_by = BATCH} if it can't.

local function submission_that_needs(batch)
  for _, entry in ipairs(call('SMEMBERS', prefix .. 'dependents:' .. batch._id)) do
    local name, token = entry:match('(%S+) (%S+)')
    local locked = call('GET', prefix .. 'submitting:' .. name) == token
    if locked or call('EXISTS', prefix .. 'staging:' .. token) == 1 then return name end
  end
end

local function must_still_tell_children(batch)
  for _, stored in ipairs(call('LRANGE', DEFERRED_STEPS, 0, -1)) do
    if batch_name_of(cmsgpack.unpack(stored).parent or '') == batch._id then return true end
  end
end

local batch = load('batch', request.batch)
if not batch or batch.forgetting then return cmsgpack.pack({forgotten = true}) end
-- An open submission to this batch relies on its existing jobs, which it has skipped and may have linked to.
local changing = batch.cancelling or batch.admitting or call('EXISTS', prefix .. 'submitting:' .. batch._id) == 1
if unfinished(batch) > 0 or changing or must_still_tell_children(batch) then
  return cmsgpack.pack({unfinished = true})
end
local needed_by = submission_that_needs(batch)
if needed_by then return cmsgpack.pack({needed_by = needed_by}) end
for state in pairs(FINAL) do counts[state] = -number(batch[state]) end
set(batch, 'forgetting', 1)
call('ZREM', prefix .. 'batches', batch._id)
call('RPUSH', DEFERRED_STEPS, cmsgpack.pack({kind = 'forget', batch = batch._id}))
event('batch forgotten', batch._id)
return finish({forgotten = true})
