-- Gives jobs the fields and the states that salvage.py has found. It returns the jobs that it has ended.
-- Without `ends`, it only makes those wait again whose state here is out of date.

local restored = {}
for _, found in ipairs(request.jobs) do
  local job = load_job(found.id)
  if job and not request.ends then
    if (found.state and found.state ~= job.state) or (not FINAL[job.state] and found.definition.shape) then
      reset(job, found.definition)
      follow_parents(job)
    elseif FINAL[job.state] then
      set_all(job, found.definition)
    end
    if not FINAL[job.state] then put_on_hold(job, found.hold) end
  elseif job and FINAL[found.state or ''] then
    if job.state ~= found.state then move(job, found.state) end
    set(job, 'outdated', nil)
    set_all(job, found.outcome)
    restored[#restored + 1] = job._id
  end
end
return finish(restored)
