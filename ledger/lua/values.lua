-- The results of Python calls, many to a command.

local values = {}
for i, id in ipairs(request.ids) do values[i] = call('HGET', prefix .. 'job:' .. id, 'value') end
return cmsgpack.pack(values)
