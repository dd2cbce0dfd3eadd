-- All that dealing and planning look at, from the counters alone.

local groups, sites = {}, {}
for i, name in ipairs(call('SMEMBERS', prefix .. 'groups')) do
  local batch = load('batch', name:match('^[^|]*'))
  local run_time = number(batch.runs) > 0 and batch.run_seconds / batch.runs
  groups[i] = {name, call('HGETALL', prefix .. 'group:' .. name), run_time, (batch.paused or batch.cancelling) ~= nil}
end
for i, name in ipairs(request.sites) do
  local lanes, site = {}, load('site', name) or {}
  for j, shape in ipairs(call('SMEMBERS', prefix .. 'lanes:' .. name)) do
    local key = prefix .. 'lane:' .. name .. '|' .. shape
    lanes[j] = {shape, call('ZCARD', key), number(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])}
  end
  sites[i] = {number(site.agents), number(site.cores), number(site.gpus), number(site.memory), number(site.node_memory), lanes}
end
return cmsgpack.pack({now, groups, sites, call('LLEN', prefix .. 'chores'), number(call('HGET', prefix .. 'serials', 'ticket')),
  call('HGET', prefix .. 'settings', 'digest')})
