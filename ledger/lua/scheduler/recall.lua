-- Takes unclaimed jobs out of a work queue, and makes them the first of their batches' ready jobs. It returns how many.
-- Their messages stay in RabbitMQ, but an agent that claims one is refused.
-- It takes the newest `count`, of one `batch` if that is given.

local MOST_READ = 5000
local key, recalled = queue_key(request.site, request.shape), 0
local most = request.batch and MOST_READ or request.count
for _, id in ipairs(call('ZREVRANGEBYSCORE', key, '+inf', '-inf', 'LIMIT', 0, most)) do
  if recalled < request.count and (not request.batch or batch_name_of(id) == request.batch) then
    move(load_job(id), JobState.READY, nil, true)
    recalled = recalled + 1
  end
end
return finish(recalled)
