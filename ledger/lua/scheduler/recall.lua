-- Takes the newest unclaimed jobs out of a work queue, so that another site can have them.
-- Their messages stay in RabbitMQ, but an agent that claims one is refused.

local ids = call('ZREVRANGE', queue_key(request.site, request.shape), 0, request.count - 1)
for _, id in ipairs(ids) do move(load_job(id), JobState.READY, nil, true) end
return finish(#ids)
