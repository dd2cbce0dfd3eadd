-- Gives idle nodes of a block back, in two calls with the batch system's command between them.
-- The first has `seconds`. It keeps jobs from those agents that are still idle for so long, and returns their hosts.
-- The second has `taken`, which says whether the batch system took the nodes. If not, it has a `pause`.
-- With `renumbers`, the other nodes would lose touch with each other, so no job may span them then or afterwards.

-- The first node stays. If its agent has died unnoticed, the others are all that is left of the block.
local function first_agent_is_heard(block, since)
  local first = block.first_agent and load('agent', block.first_agent)
  if not first then return false end
  if number(first.heartbeat) >= since or first.state == AgentState.LOST then return true end
  signal('agent:' .. first._id)
  return false
end

local function has_spanning_job(block)
  for _, id in ipairs(call('SMEMBERS', block_agents_key(block._id))) do
    if load('agent', id).lent then return true end
  end
  return false
end

local block, hosts = load('block', request.block), {}
if block and request.renumbers and has_spanning_job(block) then return finish(hosts) end
for _, id in ipairs(block and block.state ~= BlockState.ENDED and request.agents or {}) do
  local agent = load('agent', id)
  local is_here = call('SISMEMBER', block_agents_key(block._id), id) == 1
  if request.seconds then
    local is_idle = is_here and agent.idle_since and not agent.lent and call('EXISTS', prefix .. 'held:' .. id) == 0
    if is_idle and first_agent_is_heard(block, number(agent.idle_since)) then
      set(agent, 'returned_until', stamp(now + request.seconds))
      set_offering(agent, false)
      call('SREM', prefix .. 'idle:' .. block._id, id)
      if request.renumbers then set(block, 'renumbered', 1) end
      hosts[#hosts + 1] = {id, agent.host}
    end
  elseif request.taken then
    if is_here then remove_agent(agent, AgentState.LEFT, new_reason(Why.NODE_GIVEN_BACK), false) end
    set_reason(block, 'farewell', nil)
    add(block, 'nodes', -1)
    add(block, 'joined', -1)
    set(block, 'last_pause', nil)
    add(block, 'given_back', 1)
    add_seconds(block, 'given_back_seconds', now - block.started)
    add_seconds(site_record(block.site), 'node_seconds', (now - block.started) * (block.share or 1))
  else
    set(block, 'keeps_nodes_until', stamp(now + request.pause))
    set(block, 'last_pause', request.pause)
    if is_here then set(agent, 'returned_until', nil) end
  end
  signal('agent:' .. id)
end
return finish(hosts)
