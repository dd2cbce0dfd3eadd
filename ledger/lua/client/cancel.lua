-- Cancels the given jobs, or a whole batch. It returns how many were unfinished.

local cancelled = 0
if request.batch then
  local batch = load('batch', request.batch)
  cancelled = batch and unfinished(batch) or 0
  if cancelled > 0 and not batch.cancelling then
    set(batch, 'cancelling', 1)
    set_reason(batch, 'paused', nil)
    deferred_steps[1] = {kind = 'cancel_held', batch = batch._id, from = 0}
    deferred_steps[2] = {kind = 'cancel', batch = batch._id, from = 0}
    event('batch cancelled', batch._id)
  end
end
for _, id in ipairs(request.ids or {}) do
  local job = load_job(id)
  local started = job and (job.attempts or job.holder)
  if job and not (request.unstarted and started) and cancel(job) then cancelled = cancelled + 1 end
end
signal('scheduler')
return finish(cancelled)
