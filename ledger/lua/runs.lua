-- Where and when jobs ran, many to a command.

local rows = {}
for i, id in ipairs(request.ids) do
  rows[i] = call('HMGET', prefix .. 'job:' .. id, 'state', 'shape', 'block', 'host', 'hosts', 'started', 'ended', 'history', 'life')
end
return cmsgpack.pack(rows)
