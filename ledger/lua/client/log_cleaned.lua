-- Notes that some of a log's output has been erased, or that the log has been removed.
local key = prefix .. 'erasures:' .. request.agent
for _, erasure in ipairs(request.erased) do gather('SREM', key, erasure) end
local is_needed = call('HEXISTS', prefix .. 'log_users', request.agent) == 1
if request.removed then call('UNLINK', key) end
if call('EXISTS', key) == 0 and (request.removed or is_needed) then
  call('HDEL', prefix .. 'spare_logs', request.agent)
end
return finish(true)
