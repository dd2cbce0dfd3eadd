-- Pauses or resumes a batch, or sets its limits.

local batch = load('batch', request.batch)
if not batch or batch.forgetting then return cmsgpack.pack(false) end
if request.pause and not is_paused_by_user(batch) then pause(batch, new_reason(Why.PAUSED_BY_USER)) end
if request.resume and batch.paused then
  resume(batch)
  event('batch resumed', batch._id)
end
set_all(batch, request.fields or {})
signal('scheduler')
signal('blocks')
return finish(true)
