-- Creates or changes a block's record, and returns whether it did.
-- `expect` lists the states that the caller assumed, so a change that was made meanwhile is not overwritten.

local ENDED_BLOCKS_KEPT = 10000
-- These are kept of an older block too.
local USAGE_FIELDS = {'site', 'state', 'started', 'ended', 'nodes', 'share', 'cores_per_node', 'gpus_per_node',
  'given_back_seconds', 'busy_core_seconds', 'busy_gpu_seconds', 'account'}

-- Agents that went silent while their site was unreachable may still run jobs, so they get one more lease to return.
local function may_be_busy(block)
  if number(block.busy_cores) > 0 then return true end
  local site = site_record(block.site)
  return number(block.unheard) > 0 and (site.trouble or now < number(site.reached_again) + block.lease)
end

local function may_change(block)
  if block.state == BlockState.ENDED or (request.expect and not request.expect[block.state]) then return false end
  if request.if_idle and may_be_busy(block) then return false end
  local state = request.state
  return not state or state == block.state or (Constant.BLOCK_TRANSITIONS)[block.state .. ' ' .. state]
end

local function keep_usage(block)
  local kept = {id = block._id}
  for _, field in ipairs(USAGE_FIELDS) do kept[field] = block[field] and tostring(block[field]) end
  call('RPUSH', prefix .. 'old_blocks', cjson.encode(kept))
end

local function drop_oldest_ended(block)
  if call('LLEN', prefix .. 'blocks') <= ENDED_BLOCKS_KEPT then return end
  local oldest = load('block', call('LINDEX', prefix .. 'blocks', 0))
  if oldest.state == BlockState.ENDED and oldest ~= block and number(oldest.agents) == 0 then
    call('LPOP', prefix .. 'blocks')
    if oldest.started then keep_usage(oldest) end
    discard(oldest)
  end
end

local block = load('block', request.id)
if not block and request.state == BlockState.SUBMITTING then
  block = blank('block', request.id)
  set(block, 'submitted', now_stamp)
elseif not (block and may_change(block)) then
  return cmsgpack.pack(false)
end

set_all(block, request.fields)
if not request.state or request.state == block.state then return finish(true) end
move_block(block, request.state)
event('block ' .. block.state, block._id, block.reason)
signal('block:' .. block._id)
if block.state == BlockState.RUNNING and not block.started then set(block, 'started', now_stamp) end
if block.state == BlockState.ENDED then
  local nodes = number(block.nodes) * (block.share or 1)
  if block.started then add_seconds(site_record(block.site), 'node_seconds', (now - block.started) * nodes) end
  deferred_steps[1] = {kind = 'remove_agents', block = block._id, unexplained = request.unexplained}
  drop_oldest_ended(block)
end
return finish(true)
