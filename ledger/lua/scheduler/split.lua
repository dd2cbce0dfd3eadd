-- Looks at a group's next ready jobs, and gives a smaller shape to those whose own memory and time are within it.
-- The others go to the back of the list. It returns how many entries it looked at.

-- cjson refuses some escapes that Python writes. Inside text, a quote has a backslash, so this can't match there.
local function stated(job, field)
  local pattern = '[{, ]"' .. field .. '": ?([%d.e+]+)'
  return number((job.override or ''):match(pattern) or job.spec:gsub('"uses": ?%b{}', ''):match(pattern))
end

local key, smaller = prefix .. 'ready:' .. request.batch .. '|' .. request.key, shape_of(request.smaller)
local ids = call('LPOP', key, math.min(request.count, STEP)) or {}
for _, id in ipairs(ids) do
  local job = load_job(id)
  if job and job.state == JobState.READY and group_key(job.shape, job.stage) == request.key then
    local memory, time = stated(job, 'memory'), stated(job, 'time')
    -- A job that a walltime has cut short needs more time than it states.
    if job.cuts then time = shape_of(job.shape).time or 0 end
    if memory <= (smaller.memory or 0) and time <= (smaller.time or 0) then
      move(job, JobState.READY, {shape = request.smaller})
    else
      gather('RPUSH', key, id)
    end
  end
end
return finish(#ids)
