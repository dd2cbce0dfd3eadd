-- Returns what dispatching and planning need. It reads only counters, so it costs the same for any batch size.

local groups, sites = {}, {}
for i, name in ipairs(call('SMEMBERS', prefix .. 'groups')) do
  local batch = load('batch', name:match('^[^|]*'))
  local counters, stages = read_hash(prefix .. 'group:' .. name), {}
  for stage, found in pairs(stages_in(name, counters)) do
    local of_kind = found.kind and {runs_of_kind(found.kind, batch)} or {0, 0, 0, 0}
    stages[#stages + 1] = {stage, found.description or '{}', of_kind}
  end
  local budgets = {}
  for _, kind in ipairs({'core', 'gpu'}) do
    local cap = batch['max_' .. kind .. '_hours']
    if cap then budgets[#budgets + 1] = {kind, cap, batch[kind .. '_seconds'] or '0'} end
  end
  groups[i] = {
    budgets = budgets,
    name = name,
    counters = counters,
    stages = stages,
    run_time = number(batch.runs) > 0 and batch.run_seconds / batch.runs or nil,
    paused = (batch.paused or batch.cancelling) ~= nil,
    paused_by_user = is_paused_by_user(batch) or nil,
    max_running = tonumber(batch.max_running),
  }
end
for i, name in ipairs(request.sites) do
  local site = load('site', name) or {}
  sites[i] = {agents = number(site.agents), node_memory = number(site.node_memory), queues = {},
    longest_time = site.longest_time or '0'}
  for _, resource in ipairs(resource_fields(site)) do sites[i][resource] = number(site[resource]) end
  for j, shape in ipairs(call('SMEMBERS', site_queues_key(name))) do
    sites[i].queues[j] = {shape = shape, jobs = call('ZCARD', queue_key(name, shape)),
      oldest_ticket = oldest_ticket(name, shape), claimed_ticket = number(call('HGET', claimed_key(name), shape)),
      time = tonumber(call('HGET', prefix .. 'times:' .. name, shape))}
  end
end
return cmsgpack.pack({
  now = now,
  groups = groups,
  sites = sites,
  stopping = call('HGETALL', prefix .. 'stopping'),
  deferred_steps = call('LLEN', DEFERRED_STEPS) + call('ZCOUNT', AWAITING, '-inf', now_stamp),
  submissions = number(call('HGET', prefix .. 'serials', 'batch')),
  hooks = call('LLEN', prefix .. 'hooks'),
  last_ticket = number(call('HGET', prefix .. 'serials', 'ticket')),
  settings_digest = call('HGET', prefix .. 'settings', 'digest') or nil,
})
