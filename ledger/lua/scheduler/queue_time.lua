-- Sets the time that an agent must have left to take jobs from a work queue. Without one, their shape says it.

local key = prefix .. 'times:' .. request.site
local before = tonumber(call('HGET', key, request.shape))
if request.seconds then call('HSET', key, request.shape, request.seconds) else call('HDEL', key, request.shape) end
-- Agents hear of a small change with their next call.
if not before or number(request.seconds) < 0.9 * before then signal('site:' .. request.site) end
return finish(true)
