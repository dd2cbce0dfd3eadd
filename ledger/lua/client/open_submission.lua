-- Takes a batch's lock, so that the batch can't change between checking a submission and sealing it.

local batch = load('batch', request.batch) or {}
local key = prefix .. 'submitting:' .. request.batch
local free = not (batch.admitting or batch.cancelling or batch.forgetting or is_watched(request.batch))
local taken = free
  and (call('SET', key, request.token, 'NX', 'EX', request.seconds) or call('GET', key) == request.token)
if taken then call('HSET', prefix .. 'locked', request.batch, request.token) end
return cmsgpack.pack({taken = taken and true, serial = taken and (batch.serial or tostring(next_serial('batch'))),
  known = number(batch.total), members = call('LLEN', members_key(request.batch)), project = batch.project})
