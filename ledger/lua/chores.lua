-- Carries on with the oldest stored chore. Answers whether there was one.

local stored = call('LPOP', prefix .. 'chores')
if stored then chores[1] = cmsgpack.unpack(stored) end
return finish(stored and true)
