-- Carries on with the oldest deferred step, and returns whether there was one.

local stored = call('LPOP', DEFERRED_STEPS)
if stored then deferred_steps[1] = cmsgpack.unpack(stored) end
return finish(stored and true)
