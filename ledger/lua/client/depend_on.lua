-- Keeps batches from being forgotten while a submission links its jobs to theirs. It returns those that exist.

local existing = {}
for _, name in ipairs(request.parents) do
  local batch, key = load('batch', name), prefix .. 'dependents:' .. name
  if batch and not batch.forgetting then
    -- A batch has one submission at a time, so its earlier entries are out of date.
    for _, entry in ipairs(call('SMEMBERS', key)) do
      if entry:match('%S+') == request.batch then call('SREM', key, entry) end
    end
    call('SADD', key, request.batch .. ' ' .. request.token)
    existing[#existing + 1] = name
  end
end
return cmsgpack.pack(existing)
