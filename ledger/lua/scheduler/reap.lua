-- Takes back the jobs of agents whose lease has lapsed, and returns the number of those agents.

local leader, reaped = read_hash(prefix .. 'scheduler'), 0
-- If the scheduler's own renewal is late, Redis may have been down, and then no agent could renew its lease either.
if now - number(leader.renewed) > number(leader.silence) then return cmsgpack.pack(0) end
for _, id in ipairs(call('ZRANGEBYSCORE', prefix .. 'leases', '-inf', now_stamp, 'LIMIT', 0, 20)) do
  local agent = load('agent', id)
  if budget > 0 and now > leader.watching_since + agent.lease then
    local block = load('block', agent.block)
    local expected = (agent.ends and now > number(agent.ends))
      or not block or block.state == BlockState.ENDING or block.state == BlockState.ENDED
    local reason = new_reason(Why.NO_HEARTBEAT, {host = agent.host, lease = agent.lease})
    budget = budget - remove_agent(agent, AgentState.LOST, reason, not expected)
    if block then
      add(block, 'unheard', 1)
      set(block, 'lease', agent.lease)
    end
    reaped = reaped + 1
  end
end
return finish(reaped)
