-- Deletes a finished batch. If it can't, it returns `unfinished`, `stopping`, `changed`, or `needed_by` with a batch.

local function submission_that_needs(batch)
  for _, entry in ipairs(call('SMEMBERS', prefix .. 'dependents:' .. batch._id)) do
    local name, token = entry:match('(%S+) (%S+)')
    if is_submitting(name, token) then return name end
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
if number(batch.stopping) > 0 then return cmsgpack.pack({stopping = true}) end
for field, value in pairs(request.expected or {}) do
  if (batch[field] or false) ~= value then return cmsgpack.pack({changed = true}) end
end
local needed_by = submission_that_needs(batch)
if needed_by then return cmsgpack.pack({needed_by = needed_by}) end
for state in pairs(FINAL) do counts[state] = -number(batch[state]) end
set(batch, 'forgetting', 1)
call('ZREM', prefix .. 'batches', batch._id)
erase_output_of_batch(batch._id)
if call('EXISTS', prefix .. 'forgotten:' .. batch._id) == 1 then
  call('RENAME', prefix .. 'forgotten:' .. batch._id, prefix .. 'forgetting:' .. batch._id)
end
call('RPUSH', DEFERRED_STEPS, cmsgpack.pack({kind = 'forget', batch = batch._id}))
event('batch forgotten', batch._id)
return finish({forgotten = true})
