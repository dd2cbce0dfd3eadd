-- These functions keep a job's state in step with the jobs that it runs after.

local function skip_reason(parent)
  if not parent then return new_reason(Why.PARENT_UNKNOWN) end
  if is_barrier(parent._id) then
    return new_reason(Why.PARENT_BATCH_UNSUCCESSFUL, {batch = parent._id:match('([^/]*)$')})
  end
  local batch, name = parent._id:match('([^/]*)/(.*)')
  local why = parent.state == JobState.FAILED and Why.PARENT_FAILED or Why.PARENT_UNSUCCESSFUL
  return new_reason(why, {batch = batch, name = name})
end

-- The job's state depends only on its `pending` and `blocked` counters, so its parents may end in any order.
-- `parent` is the one to name if the job is skipped.
local function follow_parents(job, parent)
  local blocked, barrier = number(job.blocked) > 0, is_barrier(job._id)
  if job.state == JobState.SKIPPED and not blocked then move(job, JobState.WAITING, {reason = false, ended = false}) end
  if job.state ~= JobState.WAITING or number(job.holds) > 0 then return end
  if batch_of(job).cancelling and not barrier then
    cancel(job)
  elseif blocked then
    move(job, JobState.SKIPPED, {reason = skip_reason(parent), ended = now_stamp})
  elseif number(job.pending) == 0 then
    move(job, barrier and JobState.DONE or JobState.READY)
    if not barrier then unblocked[#unblocked + 1] = job end
  end
end

-- Makes a job wait again, as if it had never run. If it is running, its agent kills it.
local function reset(job, changes)
  local state = job.state
  if state == JobState.RUNNING then
    charge(job, now)
    add_to_history(job, RunOutcome.REVOKED, now)
  elseif job.started and (state == JobState.DONE or (state == JobState.FAILED and job.exit_code)) then
    add_to_history(job, state, number(job.ended))
  end
  changes = changes or {}
  for _, field in ipairs({'reason', 'ended', 'exit_code', 'stderr', 'failures', 'losses', 'cuts', 'tests', 'lost',
    'result', 'files'}) do
    changes[field] = false
  end
  if job.started and (state == JobState.RUNNING or state == JobState.DONE) then
    changes.outdated, changes.max_rss, changes.cpu_time = 1, false, false
  end
  move(job, JobState.WAITING, changes)
  set(batch_of(job), 'edits', now_stamp)
end

-- What the job did, or is about to do, is out of date, because one more of its parents has yet to end.
local function add_parents(job, number_of_parents)
  add(job, 'pending', number_of_parents)
  local state = job.state
  if state ~= JobState.WAITING and state ~= JobState.SKIPPED and state ~= JobState.CANCELLED then reset(job) end
end

local function link_tag(job) return job.links or batch_of(job).serial end

-- Returns the child that an entry of `children:` stands for, and whether any outcome of the parent will do for it.
-- An entry is out of date if the child has been replaced or forgotten since.
local function linked_child(entry)
  local tag, mark, id = entry:match('^(%d+)(%*?) (.*)')
  local child = load_job(id)
  if child and child.pending and batch_of(child) and not batch_of(child).forgetting and link_tag(child) == tag then
    return child, mark == '*'
  end
end

-- The child's `pending` must already count this parent.
local function link(child, parent, any_outcome)
  local entry = link_tag(child) .. (any_outcome and '* ' or ' ') .. child._id
  if parent then
    gather('RPUSH', children_key(parent._id), entry)
    if not batch_of(parent).has_children then set(batch_of(parent), 'has_children', 1) end
  end
  local has_ended = not parent or FINAL[parent.state]
  if has_ended and (any_outcome or (parent and parent.state == JobState.DONE)) then
    add(child, 'pending', -1)
  elseif has_ended then
    add(child, 'blocked', 1)
  end
  follow_parents(child, parent)
end

local function tell_child(entry, parent, pending, blocked)
  local child, any_outcome = linked_child(entry)
  if not child then return end
  if any_outcome then pending, blocked = pending - blocked, 0 end
  if pending > 0 then add_parents(child, pending) elseif pending < 0 then add(child, 'pending', pending) end
  if blocked ~= 0 then add(child, 'blocked', blocked) end
  follow_parents(child, parent)
end
