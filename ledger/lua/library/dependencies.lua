-- These functions keep a job's state in step with the jobs that it runs after.

local function skip_reason(parent)
  if not parent then return new_reason(Why.PARENT_UNKNOWN) end
  if parent.state == JobState.DONE then
    local name = is_barrier(parent._id) and parent._id:match('[^/]*$') or parent._id
    return new_reason(Why.PARENT_SUCCEEDED, {parent = name})
  end
  if is_barrier(parent._id) then
    if parent.unmatched then return new_reason(Why.NOTHING_MATCHED, {glob = parent.unmatched}) end
    return new_reason(Why.PARENT_BATCH_UNSUCCESSFUL, {batch = parent._id:match('([^/]*)$')})
  end
  local batch, name = parent._id:match('([^/]*)/(.*)')
  local why = parent.state == JobState.FAILED and Why.PARENT_FAILED or Why.PARENT_UNSUCCESSFUL
  return new_reason(why, {batch = batch, name = name})
end

-- The job's state depends only on its `pending` and `blocked` counters, so its parents may end in any order.
-- `parent` is the one to name if the job is skipped.
local function follow_parents(job, parent)
  local barrier = is_barrier(job._id)
  local blocked = number(job.blocked) > 0 or (job.unmatched and number(job.pending) == 0)
  if job.state == JobState.SKIPPED and not blocked then move(job, JobState.WAITING, {reason = false, ended = false}) end
  if job.state ~= JobState.WAITING or number(job.holds) > 0 then return end
  if batch_of(job).cancelling and not barrier then
    cancel(job)
  elseif blocked then
    if number(job.lingering) >= math.max(number(job.blocked), 1) then return end
    move(job, JobState.SKIPPED, {reason = skip_reason(parent), ended = now_stamp})
  elseif number(job.pending) == 0 and not is_kept_waiting(job) then
    move(job, barrier and JobState.DONE or JobState.READY)
    if not barrier then unblocked[#unblocked + 1] = job end
  end
end

-- The run that `begin_stop` marked has no process left.
local function end_stop(job)
  gather('SREM', prefix .. 'stopping:' .. job.stopping, job._id)
  add(batch_of(job), 'stopping', -1)
  if job.stopping_in and call('HINCRBY', prefix .. 'stopping', job.stopping_in, -1) == 0 then
    call('HDEL', prefix .. 'stopping', job.stopping_in)
  end
  if job.peers then release_peers(job) end
  if job.lingers then update_children(job, 0, 0, {lingers = -1}) end
  set_all(job, {stopping = false, stopping_in = false, lingers = false})
  follow_parents(job)
  signal('scheduler')
end

-- Ends the stops of a holder's runs. `kept` has the tickets of those that it still has, by their jobs' ids.
local function end_stops(holder, kept)
  for _, id in ipairs(call('SMEMBERS', prefix .. 'stopping:' .. holder)) do
    local job = load_job(id)
    if kept[id] ~= number(job.ticket) then end_stop(job) end
  end
end

-- Makes a job wait again, as if it had never run. If it is running, its agent kills it.
local function reset(job, changes, outcome)
  local state = job.state
  begin_stop(job)
  if state == JobState.RUNNING then
    charge(job, now)
    add_to_history(job, outcome or RunOutcome.REVOKED, now)
    if not outcome then event('job replaced', job._id) end
  elseif job.started and (state == JobState.DONE or (state == JobState.FAILED and job.exit_code)) then
    add_to_history(job, state, number(job.ended))
  elseif job.started and job.run and (state == JobState.FAILED or state == JobState.CANCELLED)
    and not (job.history or ''):find(job.host .. ' ' .. job.started, 1, true) then
    add_to_history(job, state == JobState.CANCELLED and RunOutcome.CANCELLED or RunOutcome.FAILED, number(job.ended))
  end
  changes = changes or {}
  for _, field in ipairs({'reason', 'ended', 'exit_code', 'stderr', 'failures', 'losses', 'cuts', 'tests', 'lost',
    'result', 'progress', 'files', 'outgrown'}) do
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

-- Runs the jobs again that had started when the barrier got more parents.
local function catch_up(barrier)
  if not barrier.behind then return end
  set(barrier, 'behind', nil)
  update_children(barrier, 0, 0, {catches_up = true})
end

local function link_tag(job) return job.links or batch_of(job).serial end

-- These marks say what a child needs of its parent. `Needs` in Python has their numbers.
local ANY_END, FAILURE = '*', '!'
local MARKS = {ANY_END, FAILURE, [true] = ANY_END}

-- Returns the child that an entry of `children:` stands for, and its mark.
-- An entry is out of date if the child has been replaced or forgotten since.
local function linked_child(entry)
  local tag, mark, id = entry:match('^(%d+)([*!]?) (.*)')
  local child = load_job(id)
  if child and child.pending and batch_of(child) and not batch_of(child).forgetting and link_tag(child) == tag then
    return child, mark
  end
end

-- The child's `pending` must already count this parent.
local function link(child, parent, needs)
  local mark = MARKS[needs] or ''
  local entry, any_outcome = link_tag(child) .. mark .. ' ' .. child._id, mark == ANY_END
  if parent then
    gather('RPUSH', children_key(parent._id), entry)
    if not batch_of(parent).has_children then set(batch_of(parent), 'has_children', 1) end
  end
  local has_ended = not parent or FINAL[parent.state]
  if has_ended and (any_outcome or (parent and (parent.state == JobState.DONE) ~= (mark == FAILURE))) then
    add(child, 'pending', -1)
  elseif has_ended then
    add(child, 'blocked', 1)
  end
  if parent and parent.lingers then add(child, any_outcome and 'pending' or 'lingering', 1) end
  follow_parents(child, parent)
end

local STARTED = {[JobState.RUNNING] = true, [JobState.DONE] = true, [JobState.FAILED] = true}

-- The step's `pending` and `blocked` are added to the child's. It may also have these:
--   lingers     The child waits for a stopped run before it starts or is skipped (1), or no longer (-1).
--   gently      The parent is a barrier that has grown. A child that has started goes on, and is marked.
--   catches_up  The children that are marked so run again.
local function tell_child(entry, parent, step)
  local child, mark = linked_child(entry)
  if not child then return end
  local pending, blocked, any_outcome = step.pending, step.blocked, mark == ANY_END
  if mark == FAILURE then pending, blocked, parent = -blocked, -pending, parent or load_job(step.parent) end
  if any_outcome then pending, blocked = pending - blocked + (step.lingers or 0), 0 end
  if step.lingers and not any_outcome then add(child, 'lingering', step.lingers) end
  if step.gently and pending > 0 and STARTED[child.state] then
    add(child, 'pending', pending)
    set(child, 'outgrown', 1)
    if parent then set(parent, 'behind', 1) end
  elseif pending > 0 then
    add_parents(child, pending)
    catch_up(child)
  elseif pending < 0 then
    add(child, 'pending', pending)
  elseif step.catches_up and child.outgrown and child.state ~= JobState.CANCELLED then
    reset(child)
  end
  if blocked ~= 0 then add(child, 'blocked', blocked) end
  follow_parents(child, parent)
end
