-- Notes that the latest run of a batch's script has made these calls, whose jobs an earlier run stored.

local batch = load('batch', request.batch)
if not batch or batch.forgetting then return cmsgpack.pack(false) end
set(batch, 'script_run', request.run)
for _, id in ipairs(request.ids) do
  local job = load_job(id)
  if job then set(job, 'script_run', request.run) end
end
return finish(true)
