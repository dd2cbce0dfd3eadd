-- Creates or changes a block's record. `expect` lists the states that the caller decided on.

local ENDED_BLOCKS_KEPT = 10000

-- Agents that fell silent while their site was out of reach may still run jobs. They get a lease to return in.
local function may_be_busy(block)
  if number(block.busy_cores) > 0 then return true end
  local site = site_record(block.site)
  return number(block.unheard) > 0 and (site.trouble or now < number(site.reached_again) + block.lease)
end

local block = load('block', request.id)
if not block and request.fields.state == 'submitting' then
  block = blank('block', request.id)
  set(block, 'site', request.fields.site)
  set(block, 'submitted', stamp(now))
  list_block(block)
elseif not block or block.state == 'ended' or (request.expect and not request.expect:find(block.state, 1, true)) then
  return cmsgpack.pack(false)
elseif request.if_idle and may_be_busy(block) then
  return cmsgpack.pack(false)
end

local was = block.state
for field, value in pairs(request.fields) do set(block, field, value or nil) end
if block.state == was then return finish(true) end
event('block ' .. block.state, block._id, block.reason)
signal('block:' .. block._id)
if block.state == 'running' and not block.started then set(block, 'started', stamp(now)) end
if block.state == 'ended' then
  for _, id in ipairs(call('SMEMBERS', prefix .. 'crew:' .. block._id)) do
    dismiss(load('agent', id), 'lost', 'its block ' .. block._id .. ' ended: ' .. block.reason, request.unexplained)
  end
  set(block, 'ended', stamp(now))
  if block.started then add_seconds(site_record(block.site), 'node_seconds', (now - block.started) * block.nodes) end
  call('SREM', prefix .. 'blocks:' .. block.site, block._id)
  if call('LLEN', prefix .. 'blocks') > ENDED_BLOCKS_KEPT then
    local oldest = load('block', call('LINDEX', prefix .. 'blocks', 0))
    if oldest.state == 'ended' and oldest ~= block then
      call('LPOP', prefix .. 'blocks')
      discard(oldest)
    end
  end
end
return finish(true)
