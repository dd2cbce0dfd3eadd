-- Takes or renews the scheduler's lease. It returns the epoch, or 0 while another scheduler has the lease.

local key = prefix .. 'scheduler'
local leader = read_hash(key)
local mine = leader.id == request.id
if request.resign then
  if mine and request.own_epoch == number(leader.epoch) then call('HSET', key, 'until', 0) end
  return cmsgpack.pack(0)
end
if request.own_epoch ~= 0 and request.own_epoch ~= number(leader.epoch) then return cmsgpack.pack(0) end
if not mine and number(leader['until']) > now and leader.id ~= request.dead then return cmsgpack.pack(0) end
-- The epoch rises each time a scheduler takes the lead, which also shuts out this scheduler's own older threads.
local epoch = number(leader.epoch) + (request.own_epoch == 0 and 1 or 0)
if not mine then event('scheduler started', request.id) end
-- A long gap means that Redis may have been down, and then agents could not renew their leases either.
if now - number(leader.renewed) > request.outage_after then call('HSET', key, 'watching_since', now_stamp) end
call('HSET', key, 'id', request.id, 'epoch', epoch, 'renewed', now_stamp, 'until', stamp(now + request.seconds),
  'silence', request.outage_after, 'trouble', request.trouble or '', 'process', request.process or '',
  'version', request.version)
return cmsgpack.pack(epoch)
