-- Retries jobs that ended without success, perhaps with other resources, and resumes their batch.

local batch, retried = load('batch', request.batch), 0
if not batch or batch.forgetting then return cmsgpack.pack(0) end
for _, wanted in ipairs(request.jobs) do
  local job = load_job(wanted.id)
  -- Checking the generation that the caller saw makes a repeated call harmless.
  if job and number(job.life) == wanted.generation and FINAL[job.state] and job.state ~= JobState.DONE then
    set(job, 'shape', wanted.shape)
    set(job, 'override', wanted.override)
    if job.state == JobState.FAILED and job.exit_code then add_to_history(job, RunOutcome.FAILED, number(job.ended)) end
    if job.state ~= JobState.SKIPPED then
      move(job, JobState.WAITING, {reason = false, ended = false, exit_code = false, stderr = false, failures = false,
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
