-- Renews the lease of an agent whose regular call is late. An agent that has lost its lease must use that call.

local agent = load('agent', request.agent)
if agent and call('ZSCORE', prefix .. 'leases', agent._id) then
  call('ZADD', prefix .. 'leases', stamp(now + agent.lease), agent._id)
  set(agent, 'heartbeat', now_stamp)
end
return finish(true)
