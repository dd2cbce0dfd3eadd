-- Takes back the jobs of agents whose lease has lapsed.

local leader, reaped = read_hash(prefix .. 'scheduler'), 0
if now - number(leader.renewed) > number(leader.silence) then return cmsgpack.pack(0) end
for _, id in ipairs(call('ZRANGEBYSCORE', prefix .. 'leases', '-inf', stamp(now), 'LIMIT', 0, 20)) do
  local agent = load('agent', id)
  if now > leader.watching_since + agent.lease then
    local block = load('block', agent.block)
    local expected = (agent.ends and now > number(agent.ends)) or not block or block.state == 'ending'
    dismiss(agent, 'lost', 'the agent on ' .. agent.host .. ' sent no heartbeat for ' .. agent.lease .. 's', not expected)
    if block then
      add(block, 'unheard', 1)
      set(block, 'lease', agent.lease)
    end
    reaped = reaped + 1
  end
end
return finish(reaped)
