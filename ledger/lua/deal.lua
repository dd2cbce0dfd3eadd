-- Marks ready jobs as queued at sites, each with a new ticket. The caller then publishes them.

local dealt, ticket = {}, number(call('HGET', prefix .. 'serials', 'ticket'))
for i, deal in ipairs(request.assignments) do
  local group, site, wanted = unpack(deal)
  local shape = group:match('|(.*)')
  dealt[i] = {}
  for _, id in ipairs(call('LPOP', prefix .. 'ready:' .. group, wanted) or {}) do
    local job = load_job(id)
    if job and job.state == 'ready' and job.shape == shape then
      ticket = ticket + 1
      move(job, 'queued', {site = site, ticket = ticket})
      table.insert(dealt[i], {id, ticket, job.solo ~= nil})
    end
  end
end
call('HSET', prefix .. 'serials', 'ticket', ticket)
return finish(dealt)
