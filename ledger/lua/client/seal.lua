-- Accepts all of a submission at once. Its last chunks come with the call.
-- It returns false if it is refused, and otherwise whether deferred steps are left.

local lock, key = prefix .. 'submitting:' .. request.batch, prefix .. 'staging:' .. request.token
local receipt, batch = prefix .. 'sealed:' .. request.token, load('batch', request.batch)

-- A few jobs need no lock if nothing had to be looked up for them, which holds if all that is assumed here is true.
local function is_simple()
  if call('EXISTS', lock, prefix .. 'barriers:' .. request.batch, prefix .. 'batch_globs') > 0 then return false end
  if is_watched(request.batch) then return false end
  if not batch then return true end
  if batch.admitting or batch.cancelling or batch.forgetting then return false end
  if batch.project and tonumber(batch.project) ~= tonumber(request.fields.project or batch.project) then
    return false
  end
  if number(batch.total) + request.jobs > request.most_jobs then return false end
  if call('EXISTS', prefix .. 'unlinked') == 1 then return false end
  for _, name in ipairs(request.names) do
    if call('EXISTS', prefix .. 'job:' .. batch._id .. '/' .. name) == 1 then return false end
  end
  return true
end

if call('EXISTS', receipt) == 1 then return cmsgpack.pack({more = true}) end
local is_locked = call('GET', lock) == request.token and call('LLEN', key) == request.index
if not (is_locked or (request.names and is_simple())) then return cmsgpack.pack(false) end
call('DEL', lock)
call('SET', receipt, 0, 'EX', RECEIPT_SECONDS)

if not batch then
  batch = blank('batch', request.batch)
  set(batch, 'serial', request.serial or tostring(next_serial('batch')))
  set(batch, 'created', now_stamp)
  call('ZADD', prefix .. 'batches', now_stamp, batch._id)
end
if request.script then
  local script, of_batch = request.script, prefix .. 'scripts:' .. batch._id
  local replaced = call('HGET', of_batch, script.key)
  if replaced then call('ZREMRANGEBYSCORE', prefix .. 'scripts', replaced, replaced) end
  call('HSET', of_batch, script.key, script.id)
  call('ZADD', prefix .. 'scripts', script.id, script.description)
end
set_all(batch, request.fields)
add(batch, 'total', request.jobs)
if ARGV[3] then call('RPUSH', key, unpack(ARGV, 3)) end
if call('EXISTS', key) == 1 then
  call('PERSIST', key)
  if request.context then call('HSETNX', prefix .. 'contexts:' .. batch._id, request.digest, request.context) end
  for digest, text in pairs(request.shared) do call('HSETNX', prefix .. 'contexts:' .. batch._id, digest, text) end
  for digest, text in pairs(request.pieces) do
    if call('HSETNX', prefix .. 'pieces:' .. batch._id, digest, 1) == 1 then
      call('HSETNX', prefix .. 'pieces', digest, text)
      call('HINCRBY', prefix .. 'piece_users', digest, 1)
    end
  end
  add(batch, JobState.WAITING, request.jobs)
  counts[JobState.WAITING] = request.jobs
  set(batch, 'admitting', 1)
  set(batch, 'tag', tostring(next_serial('batch')))
  deferred_steps[1] = {kind = 'admit', batch = batch._id, token = request.token, resume = request.resume}
  if request.jobs > 0 then event('jobs submitted', batch._id, request.jobs) end
elseif request.resume and not is_paused_by_user(batch) then
  resume(batch)
end
run_deferred_steps()
return finish({more = batch.admitting ~= nil})
