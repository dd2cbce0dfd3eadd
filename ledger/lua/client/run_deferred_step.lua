-- Carries on with the oldest deferred step, and returns whether there was one. Holds that are over end here too.

-- Returns when a job, or the last job of a batch, has started or was cancelled. It returns nil until then.
local function start_of(target)
  local job, batch = load('job', target), load('batch', target)
  if job then return tonumber(job.started) or (FINAL[job.state] and now) or nil end
  if batch and unfinished(batch) > number(batch.running) then return nil end
  return now
end

-- Returns when to look at the job again, or nil if it need wait no longer.
local function next_look(job, pause_for)
  local awaits, left = cjson.decode(job.awaits), {}
  for _, start in ipairs(awaits.starts) do
    local at = start_of(start[1])
    if at then awaits.begin = math.max(awaits.begin, at + start[2]) else left[#left + 1] = start end
  end
  if #left == 0 and awaits.begin <= now then return nil end
  awaits.starts = left
  set(job, 'awaits', cjson.encode(awaits))
  return #left > 0 and now + pause_for or awaits.begin
end

-- Lets up to `most` jobs go on whose time has come.
local function release_due(most)
  local ids = call('ZRANGEBYSCORE', AWAITING, '-inf', now_stamp, 'LIMIT', 0, most)
  local pause_for = #ids > 0 and math.max(call('ZCARD', AWAITING) / most, 0.5)
  for _, id in ipairs(ids) do
    local job = load('job', id)
    local at = job and job.awaits and not batch_of(job).forgetting and next_look(job, pause_for)
    if at then
      call('ZADD', AWAITING, stamp(at + 0.001), id)
    else
      call('ZREM', AWAITING, id)
      if job and not batch_of(job).forgetting then
        set_hold(job, 'awaits', nil)
        follow_parents(job)
      end
    end
  end
end

release_due(STEP)
local stored = call('LPOP', DEFERRED_STEPS)
if stored then deferred_steps[1] = cmsgpack.unpack(stored) end
run_deferred_steps()
-- A chain of jobs leaves a tiny step for each, and those share a call.
while stored and budget > 0 do
  local step = cmsgpack.unpack(call('LINDEX', DEFERRED_STEPS, 0) or cmsgpack.pack({}))
  if step.kind ~= 'tell' then break end
  call('LPOP', DEFERRED_STEPS)
  deferred_steps[1] = step
  run_deferred_steps()
end
return finish(stored and true)
