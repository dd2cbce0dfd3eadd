-- Marks ready jobs as queued at sites, each with a new ticket. The caller then publishes them.
-- It returns a list of {id, ticket, solo} for each assignment.

local queued, ticket = {}, number(call('HGET', prefix .. 'serials', 'ticket'))
for i, assignment in ipairs(request.assignments) do
  local shape = assignment.shape
  queued[i] = {}
  for _, id in ipairs(call('LPOP', prefix .. 'ready:' .. assignment.batch .. '|' .. shape, assignment.jobs) or {}) do
    local job = load_job(id)
    if job and job.state == JobState.READY and job.shape == shape then
      ticket = ticket + 1
      move(job, JobState.QUEUED, {site = assignment.site, ticket = ticket})
      table.insert(queued[i], {id, ticket, job.solo ~= nil})
    end
  end
end
call('HSET', prefix .. 'serials', 'ticket', ticket)
return finish(queued)
