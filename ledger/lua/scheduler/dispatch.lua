-- Marks ready jobs as queued at sites, each with a new ticket. The caller then publishes them.
-- It returns a list of {id, ticket, solo} for each assignment.

-- Jobs that were cancelled or changed leave entries behind. So many of those are passed over in one call.
local outdated_left = 3000

local queued, ticket = {}, number(call('HGET', prefix .. 'serials', 'ticket'))
for i, assignment in ipairs(request.assignments) do
  local shape, jobs, batch = assignment.shape, {}, load('batch', assignment.batch)
  local group, changes = assignment.height > 0 and shape .. '|' .. assignment.height or shape, {site = assignment.site}
  local key = prefix .. 'ready:' .. assignment.batch .. '|' .. group
  queued[i] = jobs
  -- The scheduler's view may be older than a pause, or than a lower limit.
  local wanted = (not batch or batch.paused) and 0 or assignment.jobs
  if wanted > 0 and batch.max_running then
    wanted = math.min(wanted, batch.max_running - against_limit(batch))
  end
  while #jobs < wanted and outdated_left > 0 do
    local ids = call('LPOP', key, wanted - #jobs)
    if not ids then break end
    for _, id in ipairs(ids) do
      local job = load('job', id)
      if job and job.state == JobState.READY and group_key(job.shape, job.stage) == group then
        ticket = ticket + 1
        job._batch, changes.ticket = batch, ticket
        changes.queue = assignment.queue ~= shape and assignment.queue or (job.queue and false)
        move(job, JobState.QUEUED, changes)
        jobs[#jobs + 1] = {id, ticket, job.solo ~= nil}
      else
        outdated_left = outdated_left - 1
      end
    end
  end
  -- The queue may have been withdrawn since the scheduler looked, and then nobody would ever see these jobs.
  if #jobs > 0 and call('SADD', site_queues_key(assignment.site), assignment.queue or shape) == 1 then
    signal('site:' .. assignment.site)
  end
end
if outdated_left <= 0 then signal('scheduler') end
call('HSET', prefix .. 'serials', 'ticket', ticket)
return finish(queued)
