-- The end of a job's staging: its inputs are at the site, its outputs have arrived, or a file is missing.

for _, entry in ipairs(request.jobs) do
  local id, ticket, outcome, reason = unpack(entry)
  local job = load_job(id)
  if job and number(job.ticket) == ticket then
    if job.state == 'queued' and not job.holder then
      if outcome == 'sent' then set(job, 'files', reason) elseif outcome == 'failed' then fail(job, reason) end
    elseif job.holder == 'collector:' .. job.site then
      local ended_at = number(job.ended)
      if outcome == 'done' then
        succeed(job, ended_at)
      elseif outcome == 'lost' then
        requeue(job, 'lost', reason, ended_at)
      else
        fail_or_retry(job, reason, 0, ended_at)
      end
    end
  end
end
return finish(true)
