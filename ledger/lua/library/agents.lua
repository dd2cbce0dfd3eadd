-- These functions update the records of agents, and of their site and block, as agents join and leave.

local AGENT_KEPT_SECONDS = 86400

local function site_record(name) return load('site', name) or blank('site', name) end

-- Only this function changes a block's state. model/transitions.py lists the legal changes.
local function move_block(block, state)
  if not block.state or block.state == BlockState.ENDED then
    call('SADD', prefix .. 'blocks:' .. block.site, block._id)
    if block.state then call('LREM', prefix .. 'blocks', -1, block._id) end
    call('RPUSH', prefix .. 'blocks', block._id)
    set(block, 'ended', nil)
  elseif state == BlockState.ENDED then
    call('SREM', prefix .. 'blocks:' .. block.site, block._id)
    set(block, 'ended', now_stamp)
  end
  set(block, 'state', state)
end

-- Returns the fields of a record that hold the amounts of resources.
local function resource_fields(record)
  local fields = Constant.RESOURCES
  for field in pairs(record) do
    if field:find('^node%.') then fields[#fields + 1] = field end
  end
  return fields
end

-- An agent's resources count towards its site's capacity only while it takes jobs.
local function set_offering(agent, offering)
  if (agent.offering ~= nil) == offering then return end
  local site, sign = site_record(agent.site), offering and 1 or -1
  add(site, 'agents', sign)
  for _, resource in ipairs(resource_fields(agent)) do
    local total = number(site[resource]) + sign * number(agent[resource])
    set(site, resource, string.format(total % 1 == 0 and '%.0f' or '%.6f', total))
  end
  set(agent, 'offering', offering and 1 or nil)
  signal('scheduler')
end

-- A multi-node job needs all its nodes in one block, so its reservations are counted for each block.
local function reservations_key(agent, shape)
  return prefix .. 'holders:' .. agent.site .. '|' .. shape .. (shape_of(shape).nodes > 1 and '|' .. agent.block or '')
end

local function reserve_for(agent, shape)
  if agent.holding == shape then return end
  if agent.holding then call('SREM', reservations_key(agent, agent.holding), agent._id) end
  if shape then call('SADD', reservations_key(agent, shape), agent._id) end
  set(agent, 'holding', shape)
end

-- Removes an agent, takes back its jobs, and returns how many it had.
local function remove_agent(agent, state, reason, unexplained)
  local held = call('SMEMBERS', prefix .. 'held:' .. agent._id)
  for _, id in ipairs(held) do take_back(load_job(id), reason, unexplained) end
  end_stops(agent._id, {})
  local shared = agent.lent and load_job(agent.lent)
  if shared and shared.holder then
    begin_stop(shared)
    take_back(shared, reason, false)
  end
  if state == AgentState.LEFT and call('HEXISTS', prefix .. 'log_users', agent._id) == 0 then
    look_at_log(agent._id, agent.site .. ' ' .. agent.log)
  end
  set_offering(agent, false)
  reserve_for(agent, nil)
  call('ZREM', prefix .. 'leases', agent._id)
  call('SREM', block_agents_key(agent.block), agent._id)
  call('SREM', prefix .. 'idle:' .. agent.block, agent._id)
  call('EXPIRE', agent._key, AGENT_KEPT_SECONDS)
  local block = load('block', agent.block)
  if block then
    add(block, 'agents', -1)
    if agent.state == AgentState.ASIDE then add(block, 'aside', -1) end
    set_reason(block, 'farewell', reason)
    if block.manual and block.agents == 0 and block.state ~= BlockState.ENDED then
      move_block(block, BlockState.ENDED)
      set_reason(block, 'reason', reason)
    end
  end
  set(agent, 'state', state)
  set_reason(agent, 'reason', reason)
  event('agent ' .. state, agent._id, reason.text)
  signal('blocks')
  return #held
end
