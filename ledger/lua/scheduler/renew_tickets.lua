-- Gives new tickets to a work queue's jobs whose tickets are `below` a bound. It returns {id, ticket} for each.

local key, renewed = queue_key(request.site, request.shape), {}
for i, id in ipairs(call('ZRANGEBYSCORE', key, '-inf', '(' .. request.below, 'LIMIT', 0, STEP)) do
  renewed[i] = {id, next_serial('ticket')}
  move(load_job(id), JobState.QUEUED, {ticket = renewed[i][2]})
end
return finish(renewed)
