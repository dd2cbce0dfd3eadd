-- Tells a site's agents of a new work queue, or withdraws one that is empty. It returns whether it is listed now.

local listed = request.listed or call('EXISTS', queue_key(request.site, request.shape)) == 1
if call(listed and 'SADD' or 'SREM', site_queues_key(request.site), request.shape) == 1 then
  signal('site:' .. request.site)
end
if not listed then
  call('HDEL', claimed_key(request.site), request.shape)
  call('HDEL', prefix .. 'times:' .. request.site, request.shape)
end
return finish(listed)
