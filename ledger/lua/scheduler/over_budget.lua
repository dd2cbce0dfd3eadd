-- Pauses a batch whose budget covers none of its ready jobs, unless it has changed since the scheduler looked.

local batch = load('batch', request.batch)
if not batch or batch.paused or number(batch.queued) + number(batch.running) > 0 then return cmsgpack.pack(false) end
if number(batch.ready) == 0 or tonumber(batch[request.field]) ~= request.hours then return cmsgpack.pack(false) end
pause(batch, request.reason)
signal('batch:' .. batch._id)
return finish(true)
