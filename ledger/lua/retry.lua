-- Gives jobs that ended without success a new life, perhaps with other resources, and resumes their batch.

local batch, retried = load('batch', request.batch), 0
if not batch or batch.forgetting then return cmsgpack.pack(0) end
for _, entry in ipairs(request.jobs) do
  local id, life, shape, override = unpack(entry)
  local job = load_job(id)
  -- The life that the caller saw makes a repeated call harmless.
  if job and number(job.life) == life and FINAL[job.state] and job.state ~= 'done' then
    set(job, 'shape', shape)
    set(job, 'override', override)
    if job.state == 'failed' and job.exit_code then remember_run(job, 'failed', number(job.ended)) end
    if job.state ~= 'skipped' then
      move(job, 'waiting', {reason = false, ended = false, exit_code = false, stderr = false, failures = false,
        losses = false, cuts = false, tests = false})
      follow_parents(job)
      retried = retried + 1
    end
  end
end
set(batch, 'excused', math.min(number(batch.paused and batch.failed or batch.excused), number(batch.failed)))
if request.last then set(batch, 'paused', nil) end
signal('scheduler')
return finish(retried)
