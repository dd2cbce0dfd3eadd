-- Reads the same fields of many jobs, which is much quicker than one command for each.

local rows = {}
for i, id in ipairs(request.ids) do rows[i] = call('HMGET', prefix .. 'job:' .. id, unpack(request.fields)) end
return cmsgpack.pack(rows)
