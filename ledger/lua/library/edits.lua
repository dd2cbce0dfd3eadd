-- Each of these functions applies one entry of a submission's chunk, and returns whether it changed a job.
-- An entry that has a `generation` applies only if the job has not run again since the client looked at it.

local edits = {}

local function unchanged_job(entry)
  local job = load_job(entry.id)
  return job and number(job.life) == entry.generation and job or nil
end

function edits.cancel(_, entry)
  local job = unchanged_job(entry)
  return job and cancel(job)
end

function edits.retry(batch, entry)
  local job = unchanged_job(entry)
  -- A skipped job follows its parents by itself, and a parent's retry may have come before this one's.
  if not job or not FINAL[job.state] or job.state == JobState.SKIPPED then return edits.change(batch, entry) end
  reset(job, {shape = entry.shape, override = entry.override or false})
  follow_parents(job)
  return true
end

-- The job starts again, whether it has ended or is still in the run of the entry's `ticket`.
function edits.restart(batch, entry)
  local job = unchanged_job(entry)
  if job and FINAL[job.state] then return edits.retry(batch, entry) end
  if not job or job.state ~= JobState.RUNNING or number(job.ticket) ~= entry.ticket then return false end
  reset(job, {shape = entry.shape, override = entry.override or false}, RunOutcome.RESTARTED)
  count_requeue(job, RunOutcome.RESTARTED)
  set_reason(job, 'reason', new_reason(Why.RESTARTED))
  event('job requeued', job._id, job.reason)
  follow_parents(job)
  return true
end

-- A job that is running goes on, and is held if it is requeued.
function edits.hold(_, entry)
  local job = load_job(entry.id)
  if not job or FINAL[job.state] then return false end
  put_on_hold(job, {held = true})
  return true
end

function edits.release(_, entry)
  local job = load_job(entry.id)
  if not (job and job.held) then return false end
  set_hold(job, 'held', nil)
  follow_parents(job)
  return true
end

-- A job that an agent has claimed may have started already, so it is left alone.
function edits.change(_, entry)
  local job = load_job(entry.id)
  if not job or job.holder or (FINAL[job.state] and job.state ~= JobState.SKIPPED) then return false end
  local changes = {shape = entry.shape, override = entry.override or false, lost = false}
  if job.state == JobState.SKIPPED or job.shape == entry.shape then
    set_all(job, changes)
  else
    move(job, job.state == JobState.QUEUED and JobState.READY or job.state, changes)
  end
  return true
end

function edits.replace(batch, entry, chunk)
  local name, spec, shape, parents = unpack(entry)
  local job = load_job(batch._id .. '/' .. name)
  reset(job, {spec = spec, shape = shape, context = chunk.context, override = false, blocked = false,
    lingering = false, pending = parents > 0 and parents, links = parents > 0 and batch.tag})
  end_holds(job)
  put_on_hold(job, chunk.hold or {})
  follow_parents(job)
  return true
end

-- Gives a job values that leave its result valid, such as other resources. `Refresh` in Python lists the fields.
function edits.refresh(batch, entry, chunk)
  local name, spec, shape, override, takes_context, runs_again = unpack(entry)
  local job = load_job(batch._id .. '/' .. name)
  local changes = {spec = spec, override = override, context = takes_context and chunk.context or job.context}
  if runs_again then
    changes.shape = shape or nil
    reset(job, changes)
    follow_parents(job)
    return true
  end
  if job.record and job.spec ~= spec then keep_run(job, {'spec', 'override'}) end
  if job.holder or (FINAL[job.state] and job.state ~= JobState.SKIPPED) then
    changes.next_shape = shape and shape ~= job.shape and shape or nil
  elseif job.state == JobState.SKIPPED then
    changes.shape = shape or nil
  elseif (shape and shape ~= job.shape) or job.files then
    changes.shape = shape or nil
    move(job, job.state == JobState.QUEUED and JobState.READY or job.state, changes)
    return true
  end
  set_all(job, changes)
  return true
end

-- The job is stale, or must make a file again that has been deleted.
function edits.rerun(_, id)
  local job = load_job(id)
  if not (job and STARTED[job.state]) then return false end
  reset(job)
  follow_parents(job)
  return true
end

function edits.forget(batch, entry)
  local job = unchanged_job(entry)
  if not (job and FINAL[job.state]) or job.stopping then return false end
  erase_output_of_job(job)
  end_holds(job)
  for attempt = 1, number(job.attempts) do call('HDEL', prefix .. 'runs:' .. batch._id, attempt .. ' ' .. job._id) end
  count(job, -1)
  add(batch, 'total', -1)
  add(batch, 'requeues', -number(job.requeues))
  call('SREM', prefix .. 'failed:' .. batch._id, job._id)
  call('LSET', members_key(batch._id), entry.position, '')
  -- Its children stay linked, so that a new job of its name makes them run again.
  call('HSET', prefix .. 'forgotten:' .. batch._id, job._id, (number(job.life) + 1) .. ' ' .. job.state)
  discard(job)
  return true
end

-- Creates a barrier, or makes it wait for more jobs. `Barrier.to_entry` in Python lists the entry's fields.
function edits.gates(batch, entry)
  local id, parents, target, afresh, catches_up, unmatched = unpack(entry)
  local barrier, waits_for = load_job(id), id:match('([^/]*)$')
  if not barrier then
    barrier = blank(BARRIER, id)
    move(barrier, JobState.WAITING, {pending = parents, links = batch.tag})
    call('RPUSH', barriers_key(batch._id), id)
  elseif afresh then
    reset(barrier, {pending = parents, blocked = false, lingering = false, links = batch.tag})
  elseif parents > 0 then
    barrier._gently = not catches_up
    add_parents(barrier, parents)
    barrier._gently = nil
  end
  if catches_up then catch_up(barrier) end
  set_all(barrier, {target = target or false, unmatched = unmatched or false})
  follow_parents(barrier)
  if target then call('SADD', prefix .. 'barriers:' .. waits_for, id) end
  if waits_for:find('[*?[]') then call('SADD', prefix .. 'batch_globs', waits_for) end
end

-- Each entry has the child's id, the parent's id, and what it needs of that.
function edits.links(_, entry)
  local child = load_job(entry[1])
  if child then link(child, load_job(entry[2]), entry[3]) end
end
