-- Makes the command of `--on-stall` due, if the batch still stalls. That happens once for each stall.

local key, batch = prefix .. 'stalls', load('batch', request.batch)
local due = call('ZSCORE', key, request.batch)
if not due or tonumber(due) > now then return cmsgpack.pack(false) end
call('ZREM', key, request.batch)
if not (batch and batch.on_stall) then return cmsgpack.pack(false) end
add_hook(batch, {on_end = batch.on_stall, stalled = request.reason})
return finish(true)
