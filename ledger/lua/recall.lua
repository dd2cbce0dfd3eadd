-- Takes the newest unclaimed jobs out of a lane, so that another site can have them. Their messages go stale.

local ids = call('ZREVRANGE', prefix .. 'lane:' .. request.site .. '|' .. request.shape, 0, request.count - 1)
for _, id in ipairs(ids) do move(load_job(id), 'ready', nil, true) end
return finish(#ids)
