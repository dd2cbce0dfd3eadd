-- Gives idle nodes of a block back, in two calls with the batch system's command between them.
-- The first has `seconds`. It keeps jobs from those agents that are still idle for so long, and returns their hosts.
-- The second has `taken`, which says whether the batch system took the nodes.

local block, hosts = load('block', request.block), {}
for _, id in ipairs(block and block.state ~= BlockState.ENDED and request.agents or {}) do
  local agent = load('agent', id)
  local is_here = call('SISMEMBER', block_agents_key(block._id), id) == 1
  if request.seconds then
    if is_here and not agent.lent and call('EXISTS', prefix .. 'held:' .. id) == 0 then
      set(agent, 'returned_until', stamp(now + request.seconds))
      set_offering(agent, false)
      call('SREM', prefix .. 'idle:' .. block._id, id)
      hosts[#hosts + 1] = {id, agent.host}
    end
  elseif request.taken then
    if is_here then remove_agent(agent, AgentState.LEFT, new_reason(Why.NODE_GIVEN_BACK), false) end
    set_reason(block, 'farewell', nil)
    add(block, 'nodes', -1)
    add(block, 'joined', -1)
    add(block, 'given_back', 1)
    add_seconds(block, 'given_back_seconds', now - block.started)
    add_seconds(site_record(block.site), 'node_seconds', (now - block.started) * (block.share or 1))
  else
    set(block, 'keeps_nodes', 1)
    if is_here then set(agent, 'returned_until', nil) end
  end
  signal('agent:' .. id)
end
return finish(hosts)
