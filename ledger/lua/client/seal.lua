-- Accepts all of a staged submission at once.

local lock, key = prefix .. 'submitting:' .. request.batch, prefix .. 'staging:' .. request.token
local receipt = prefix .. 'sealed:' .. request.token
if call('EXISTS', receipt) == 1 then return cmsgpack.pack(true) end
if call('GET', lock) ~= request.token or call('LLEN', key) ~= request.chunks then return cmsgpack.pack(false) end
call('DEL', lock)
call('SET', receipt, 1, 'EX', 600)

local batch = load('batch', request.batch)
if not batch then
  batch = blank('batch', request.batch)
  set(batch, 'serial', tostring(next_serial('batch')))
  set(batch, 'created', stamp(now))
  call('ZADD', prefix .. 'batches', stamp(now), batch._id)
end
if request.max_fails then set(batch, 'max_fails', request.max_fails) end
add(batch, 'total', request.jobs)
if request.chunks > 0 then
  call('PERSIST', key)
  call('HSET', prefix .. 'contexts:' .. batch._id, request.digest, request.context)
  add(batch, JobState.WAITING, request.jobs)
  counts[JobState.WAITING] = request.jobs
  set(batch, 'admitting', 1)
  deferred_steps[1] = {kind = 'admit', batch = batch._id, token = request.token}
  event('jobs submitted', batch._id, request.jobs)
end
return finish(true)
