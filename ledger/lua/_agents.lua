-- An agent's coming and going, and what it adds to its site and block.

local AGENT_KEPT_SECONDS = 86400

local function site_record(name) return load('site', name) or blank('site', name) end

-- Whether its cores count as the site's capacity.
local function offer(agent, offering)
  if (agent.offering ~= nil) == offering then return end
  local site, sign = site_record(agent.site), offering and 1 or -1
  add(site, 'agents', sign)
  for _, resource in ipairs({'cores', 'gpus', 'memory'}) do
    set(site, resource, string.format('%.0f', number(site[resource]) + sign * agent[resource]))
  end
  set(agent, 'offering', offering and 1 or nil)
  signal('scheduler')
end

local function holders_key(agent, shape)
  return prefix .. 'holders:' .. agent.site .. '|' .. shape .. (shape_of(shape).nodes > 1 and '|' .. agent.block or '')
end

local function hold_room(agent, shape)
  if agent.holding == shape then return end
  if agent.holding then call('SREM', holders_key(agent, agent.holding), agent._id) end
  if shape then call('SADD', holders_key(agent, shape), agent._id) end
  set(agent, 'holding', shape)
end

local function dismiss(agent, state, reason, unexplained)
  for _, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. agent._id)) do take_back(load_job(id), reason, unexplained) end
  if agent.lent then take_back(load_job(agent.lent), reason, false) end
  offer(agent, false)
  hold_room(agent, nil)
  call('ZREM', prefix .. 'leases', agent._id)
  call('SREM', prefix .. 'crew:' .. agent.block, agent._id)
  call('SREM', prefix .. 'idle:' .. agent.block, agent._id)
  call('EXPIRE', agent._key, AGENT_KEPT_SECONDS)
  local block = load('block', agent.block)
  if block then
    add(block, 'agents', -1)
    if agent.state == 'aside' then add(block, 'aside', -1) end
    set(block, 'farewell', reason)
    if block.manual and block.agents == 0 then
      set(block, 'state', 'ended')
      set(block, 'ended', stamp(now))
      set(block, 'reason', reason)
      call('SREM', prefix .. 'blocks:' .. agent.site, block._id)
    end
  end
  set(agent, 'state', state)
  set(agent, 'reason', reason)
  event('agent ' .. state, agent._id, reason)
  signal('blocks')
end

local function list_block(block)
  call('SADD', prefix .. 'blocks:' .. block.site, block._id)
  call('RPUSH', prefix .. 'blocks', block._id)
end
