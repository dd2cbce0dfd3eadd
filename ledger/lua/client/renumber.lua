-- Raises the serial numbers to at least these values.
for name, least in pairs(request.serials) do
  if number(call('HGET', prefix .. 'serials', name)) < least then call('HSET', prefix .. 'serials', name, least) end
end
call('HDEL', prefix .. 'serials', 'tag')  -- Blocks' names start with this, so they get a new one.
return finish(true)
