-- Keeps jobs from joining a batch, or any batch for "*", until this submission's barrier for it is in place.
-- It returns the batches to which others are submitting already.
call('SADD', prefix .. 'watching', request.batch .. ' ' .. request.token .. ' ' .. request.wanted)
local busy = {}
for name, token in pairs((read_hash(prefix .. 'locked'))) do
  if not is_submitting(name, token) then
    call('HDEL', prefix .. 'locked', name)
  elseif name ~= request.batch then
    busy[#busy + 1] = name
  end
end
return cmsgpack.pack(busy)
