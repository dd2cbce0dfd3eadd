-- Takes or renews the scheduler's lease. Answers its epoch, or 0 while another scheduler has it.

local key = prefix .. 'scheduler'
local leader = read_hash(key)
local mine = leader.id == request.id
if request.resign then
  if mine and request.term == number(leader.epoch) then call('HSET', key, 'until', 0) end
  return cmsgpack.pack(0)
end
if request.term ~= 0 and request.term ~= number(leader.epoch) then return cmsgpack.pack(0) end
if not mine and number(leader['until']) > now and leader.id ~= request.dead then return cmsgpack.pack(0) end
-- Each term has its own epoch, which also shuts out the threads of this scheduler's last one.
local epoch = number(leader.epoch) + (request.term == 0 and 1 or 0)
if not mine then event('scheduler started', request.id) end
-- A silence means that Redis may have been away, and then agents could not renew their leases either.
if now - number(leader.renewed) > request.silence then call('HSET', key, 'watching_since', stamp(now)) end
call('HSET', key, 'id', request.id, 'epoch', epoch, 'renewed', stamp(now), 'until', stamp(now + request.seconds),
  'silence', request.silence, 'trouble', request.trouble or '', 'process', request.process or '')
return cmsgpack.pack(epoch)
