-- Stores chunks of a submission, without applying them yet. The chunks expire unless the submission is sealed.

local lock, key = prefix .. 'submitting:' .. request.batch, prefix .. 'staging:' .. request.token
if call('GET', lock) ~= request.token then return cmsgpack.pack(false) end
if ARGV[3] and call('LLEN', key) == request.index then call('RPUSH', key, unpack(ARGV, 3)) end
call('EXPIRE', lock, request.seconds)
call('EXPIRE', key, request.seconds + 1)
return cmsgpack.pack(true)
