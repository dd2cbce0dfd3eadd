-- Records the end of a transfer: a job's inputs are at the site, its outputs have arrived, or a file is missing.

for _, transfer in ipairs(request.transfers) do
  local job = load_job(transfer.id)
  if job and number(job.ticket) == transfer.ticket then
    if job.state == JobState.QUEUED and not job.holder then
      if transfer.files then
        set(job, 'files', transfer.files)
      elseif transfer.outcome == RunOutcome.FAILED then
        fail(job, transfer.reason)
      end
    elseif job.holder == stage_out_holder(job.site) and not transfer.files then
      local ended_at = number(job.ended)
      if transfer.outcome == RunOutcome.DONE then
        succeed(job, ended_at)
      elseif transfer.outcome == RunOutcome.LOST then
        requeue(job, RunOutcome.LOST, transfer.reason, ended_at)
      else
        fail_or_retry(job, transfer.reason, 0, ended_at)
      end
    end
  end
end
return finish(true)
