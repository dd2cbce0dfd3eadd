-- Tells a site's agents of a new lane, or withdraws one that is empty. Answers whether it is listed now.

local key = prefix .. 'lanes:' .. request.site
local listed = request.listed or call('EXISTS', prefix .. 'lane:' .. request.site .. '|' .. request.shape) == 1
if call(listed and 'SADD' or 'SREM', key, request.shape) == 1 then signal('site:' .. request.site) end
return finish(listed)
