-- These functions make a job's state transitions, which model/transitions.py lists.
-- Only `move`, and bulk.lua for many plain jobs at once, change a state. So the counters always agree with the jobs.

local FINAL = {[JobState.DONE] = true, [JobState.FAILED] = true, [JobState.CANCELLED] = true, [JobState.SKIPPED] = true}
local NO_CHANGES = {}

-- These gather what a script changes, so that `finish` can write it once.
local counts, ended, changed_groups, usage, deferred_steps, unblocked = {}, {}, {}, {}, {}, {}

local function is_barrier(id) return id:byte() == 64 end
local function load_job(id) return load(is_barrier(id) and BARRIER or 'job', id) end
local function batch_name_of(id) return id:match('^@?([^/]*)') end

local function batch_of(job)
  job._batch = job._batch or load('batch', batch_name_of(job._id))
  return job._batch
end

local function unfinished(batch)
  return number(batch.waiting) + number(batch.ready) + number(batch.queued) + number(batch.running)
end

-- Returns how many of the batch's jobs count against its `max_running`.
local function against_limit(batch)
  return number(batch.queued) + number(batch.running) + number(batch.stopping) - number(batch.uncounted)
end

local shapes = {}
local function shape_of(text)
  if not shapes[text] then
    local shape = {nodes = 1}
    for name, value in text:gmatch('(%S+)=(%S+)') do shape[name] = tonumber(value) end
    shape.whole_nodes = shape.nodes > 1 or shape.alone ~= nil
    shape.uses_pool = text:find('pool.', 1, true)
    shapes[text] = shape
  end
  return shapes[text]
end

local function queue_of(job) return job.queue or job.shape end

-- Such a job counts against a limit that all sites share. It needs a place, which only the scheduler can give out.
local function is_limited(job) return batch_of(job).max_running or shape_of(job.shape).uses_pool end

-- Only the scheduler can tell whether a budget covers one more job, so such jobs never go straight to an agent.
local function has_budget(batch) return batch.max_core_hours or batch.max_gpu_hours end

-- Returns the cores and GPUs that a run keeps from other jobs. `Shape.takes` in Python must agree with this.
local function takes(job)
  local shape = shape_of(job.shape)
  return tonumber(job.taken_cores) or shape.cores * shape.nodes, (shape.gpus or 0) * shape.nodes
end

-- Stages of one height share a group, so that their jobs start in the order in which they became ready.
local function group_key(shape, stage)
  local height = stage and stage:match('@(.*)')
  return height and shape .. '|' .. height or shape
end

local function group_of(job)
  local batch, key = job._batch or batch_of(job), job.stage and group_key(job.shape, job.stage) or job.shape
  if batch._groups and batch._groups[key] then return batch._groups[key] end
  local name = batch._id .. '|' .. key
  local group = load('group', name) or blank('group', name)
  batch._groups = batch._groups or {}
  batch._groups[key], changed_groups[name] = group, group
  return group
end

-- Returns the name of the job's group, unless the job has ended.
local function count(job, amount)
  local state, batch = job.state, job._batch or batch_of(job)
  counts[state] = (counts[state] or 0) + amount
  add(batch, state, amount)
  if FINAL[state] then return nil end
  local block = state == JobState.RUNNING and load('block', job.block)
  if block then
    add(block, 'busy_cores', amount * takes(job))
    set(block, 'idle_since', block.busy_cores == 0 and now_stamp or nil)
  end
  local group = group_of(job)
  local place = (state == JobState.QUEUED or state == JobState.RUNNING) and state .. ':' .. job.site or state
  if job.uncounted then
    place = 'uncounted'
    add(batch, place, amount)
  elseif state == JobState.RUNNING then
    note_running(group, job.stage, job.started, amount)
  end
  add(group, place, amount)
  add(group, 'unfinished', amount)
  if job.stage then add(group, job.stage .. ' ' .. place, amount) end
  return group._id
end

local function release_peers(job)
  for id in job.peers:gmatch('%S+') do
    local peer = load('agent', id)
    if peer and peer.lent == job._id then set(peer, 'lent', nil) end
    signal('agent:' .. id)
  end
  set(job, 'peers', nil)
end

local function change_holder(job, holder)
  if job.holder then
    gather('SREM', prefix .. 'held:' .. job.holder, job._id)
    if job.holder ~= request.agent then signal('agent:' .. job.holder) end
    if job.peers and not job.stopping then release_peers(job) end
  elseif job.state == JobState.QUEUED then
    gather('ZREM', queue_key(job.site, queue_of(job)), job._id)
  end
  if holder then gather('SADD', prefix .. 'held:' .. holder, job._id) end
  set(job, 'holder', holder)
end

-- Makes one of the two hidden transitions: an agent claims the job, or its outputs begin to be copied back.
local function hand_over(job, holder) change_holder(job, holder) end

-- A run is over only when its processes are. Until its holder says so or is lost, nothing that follows it may start.
local function begin_stop(job)
  if not job.holder then return end
  set(job, 'stopping', job.holder)
  add(batch_of(job), 'stopping', 1)
  gather('SADD', prefix .. 'stopping:' .. job.holder, job._id)
  if is_limited(job) then
    set(job, 'stopping_in', batch_of(job)._id .. '|' .. job.shape)
    call('HINCRBY', prefix .. 'stopping', job.stopping_in, 1)
  end
  signal(job.holder == stage_out_holder(job.site) and 'collect' or 'agent:' .. job.holder)
end

-- A job that runs again is held until all its children know, or they could hear of its next end first.
-- `tell_child` says what else the step may hold.
local function update_children(job, pending, blocked, step)
  local children = call('LLEN', children_key(job._id))
  if children == 0 then return end
  step = step or {}
  step.kind, step.parent, step.from, step.to = 'tell', job._id, 0, children
  step.pending, step.blocked, step.gently, step.holds = pending, blocked, job._gently, pending > blocked or nil
  if step.holds then add(job, 'holds', 1) end
  deferred_steps[#deferred_steps + 1] = step
end

local function undo_end(job, state)
  if state == JobState.DONE then update_children(job, 1, 0) else update_children(job, 0, -1) end
end

local function announce_end(job)
  local batch = batch_of(job)._id
  ended[batch] = ended[batch] or {}
  local quiet = job.state == JobState.DONE and not job.log_last and not job.progress
  table.insert(ended[batch], (job.life or 0) .. (quiet and ' . ' or ' ! ') .. job._id)
  if job.state == JobState.FAILED then call('SADD', prefix .. 'failed:' .. batch, job._id) end
  if job.reply then
    call('RPUSH', prefix .. 'replies', job._id)
    signal('replies')
  end
end

local function set_hold(job, field, value)
  add(batch_of(job), field, (value and 1 or 0) - (job[field] and 1 or 0))
  if job.awaits and field == 'awaits' and not value then call('ZREM', prefix .. 'awaiting', job._id) end
  set(job, field, value)
end

local function end_holds(job)
  if job.held then set_hold(job, 'held', nil) end
  if job.awaits then set_hold(job, 'awaits', nil) end
end

local function is_kept_waiting(job) return job.stopping or job.held or job.awaits end

-- `changes` are set between leaving the old state and entering the new, as counters are kept by site and shape.
local function move(job, state, changes, to_front)
  local was, barrier = job.state, is_barrier(job._id)
  if was and not barrier then
    count(job, -1)
    if job.uncounted then set(job, 'uncounted', nil) end
    if job.reported then
      call('UNLINK', prefix .. 'reports:' .. job._id)
      set(job, 'reported', nil)
    end
    if changes and changes.holder then
      change_holder(job, changes.holder)
    elseif state ~= JobState.RUNNING and (job.holder or was == JobState.QUEUED) then
      change_holder(job, nil)
    end
  end
  if job.next_shape and (state == JobState.READY or state == JobState.WAITING) then
    set_all(job, {shape = job.next_shape, next_shape = false})
  end
  if state == JobState.READY and is_kept_waiting(job) then state = JobState.WAITING end
  set(job, 'state', state)
  for field, value in pairs(changes or NO_CHANGES) do
    if field == 'reason' then
      set_reason(job, field, value)
    elseif value or job[field] then
      set(job, field, value or nil)
    end
  end
  if FINAL[was] then
    add(job, 'life', 1)
    set(batch_of(job), 'edits', now_stamp)
    if was == JobState.FAILED then call('SREM', prefix .. 'failed:' .. batch_of(job)._id, job._id) end
    undo_end(job, was)
  end
  if FINAL[state] then
    local step = job.stopping and not job.lingers and {lingers = 1} or nil
    if step then set(job, 'lingers', 1) end
    if state == JobState.DONE then update_children(job, -1, 0, step) else update_children(job, 0, 1, step) end
  end
  if barrier then return end
  local group = count(job, 1)
  if state == JobState.READY then
    gather(to_front and 'LPUSH' or 'RPUSH', prefix .. 'ready:' .. group, job._id)
  elseif state == JobState.QUEUED then
    gather('ZADD', queue_key(job.site, queue_of(job)), job.ticket, job._id)
  elseif FINAL[state] then
    if job.lost then set(job, 'lost', nil) end
    if state ~= JobState.SKIPPED then end_holds(job) end
    announce_end(job)
  end
end

-- Adds a finished run to the resource usage, whatever its outcome. A sign of -1 subtracts it again.
local function charge(job, ended_at, sign)
  local seconds = math.max(ended_at - number(job.started), 0) * (sign or 1)
  local batch, block, cores, gpus = batch_of(job), load('block', job.block), takes(job)
  add_seconds(batch, 'core_seconds', seconds * cores)
  if gpus > 0 then add_seconds(batch, 'gpu_seconds', seconds * gpus) end
  if not block then return seconds end
  add_seconds(batch, 'node_seconds', seconds * cores * (block.share or 1) / math.max(number(block.cores_per_node), 1))
  add_seconds(block, 'busy_core_seconds', seconds * cores)
  usage[batch] = usage[batch] or {}
  local used, in_cores = usage[batch], job.block .. ' core'
  used[in_cores] = (used[in_cores] or 0) + seconds * cores
  if gpus > 0 then
    add_seconds(block, 'busy_gpu_seconds', seconds * gpus)
    used[job.block .. ' gpu'] = (used[job.block .. ' gpu'] or 0) + seconds * gpus
  end
  return seconds
end

local function cancel(job)
  if FINAL[job.state] then return false end
  if job.state == JobState.RUNNING then charge(job, now) end
  begin_stop(job)
  move(job, JobState.CANCELLED, {reason = new_reason(Why.CANCELLED), ended = now_stamp})
  return true
end

-- Keeps fields of the job's latest run that are about to change. The first values that it is given stay.
local function keep_run(job, fields)
  local key, field = prefix .. 'runs:' .. batch_name_of(job._id), job.attempts .. ' ' .. job._id
  local kept = cjson.decode(call('HGET', key, field) or '{}')
  for _, name in ipairs(fields) do
    if kept[name] == nil then kept[name] = job[name] and tostring(job[name]) or false end
  end
  call('HSET', key, field, cjson.encode(kept))
end

local function add_to_history(job, outcome, ended_at)
  local HISTORY_BYTES = 6000
  if job.record then keep_run(job, {'spec', 'override', 'context', 'record', 'exit_code', 'result', 'site'}) end
  local line = table.concat({job.block, job.agent, job.host, job.started, stamp(ended_at), outcome, job.attempts,
    job.run, job.log_from or '-', job.log_last or '-'}, ' ') .. '\n'
  local history = (job.history or '') .. line
  set(job, 'history', #history > HISTORY_BYTES and history:match('\n(.*)') or history)
end

local function has_failed_too_often(batch)
  local percent = batch.max_fails:match('(.*)%%')
  local most = percent and batch.total * percent / 100 or number(batch.max_fails)
  return number(batch.failed) - number(batch.excused) >= most
end

local function pause(batch, reason)
  set_reason(batch, 'paused', reason)
  event('batch paused', batch._id, batch.paused)
  signal('scheduler')
end

local function is_paused_by_user(batch)
  return batch.paused and stored_reason(batch, 'paused').code == (Why.PAUSED_BY_USER).code
end

local function fail(job, reason, ended_at)
  move(job, JobState.FAILED, {reason = reason, ended = stamp(ended_at or now)})
  event('job failed', job._id, reason.text)
  local batch = batch_of(job)
  if batch.max_fails and not batch.paused and has_failed_too_often(batch) then
    pause(batch, new_reason(Why.MAX_FAILS, {limit = batch.max_fails}))
  end
end

-- A job that never started goes back without counting an attempt or a requeue.
local function give_back(job) move(job, JobState.READY, {solo = 1}, true) end

local function count_requeue(job, outcome)
  add(job, 'requeues', 1)
  add(batch_of(job), 'requeues', 1)
  add(batch_of(job), 'requeues:' .. outcome, 1)
end

local function requeue(job, outcome, reason, ended_at, shape)
  charge(job, ended_at)
  if shape_of(job.shape).once and outcome ~= RunOutcome.OUT_OF_MEMORY then
    return fail(job, new_reason(Why.NOT_REQUEUED, {cause = reason}), ended_at)
  end
  add_to_history(job, outcome, ended_at)
  count_requeue(job, outcome)
  move(job, JobState.READY, {reason = reason, solo = 1, shape = shape}, true)
  event('job requeued', job._id, reason.text)
end

-- Takes back a job whose agent is gone. If nothing explains that, the job itself may have been the cause.
local function take_back(job, reason, unexplained)
  local ALONE_AFTER_LOSSES, FAIL_AFTER_LOSSES = 3, 6
  if job.state ~= JobState.RUNNING then return give_back(job) end
  if unexplained then add(job, 'losses', 1) end
  local losses, shape, had_peers = number(job.losses), job.shape, job.peers
  if losses >= FAIL_AFTER_LOSSES then
    charge(job, now)
    return fail(job, new_reason(Why.AGENTS_DIED, {losses = losses}))
  end
  if losses >= ALONE_AFTER_LOSSES and not shape_of(shape).alone then shape = shape .. ' alone=1' end
  requeue(job, RunOutcome.LOST, reason, now, shape)
  if had_peers or job.held or FINAL[job.state] then return end
  set(job, 'lost', unexplained and 'unexplained' or 'explained')
end

local function write_counters()
  for state, amount in pairs(counts) do
    if amount ~= 0 then call('HINCRBY', prefix .. 'counts', state, amount) end
  end
  if (counts[JobState.READY] or 0) > 0 then signal('scheduler') end
  for name, group in pairs(changed_groups) do
    local batch = load('batch', name:match('^[^|]*'))
    if group.ready == 0 then call('UNLINK', prefix .. 'ready:' .. name) end
    if group.unfinished == 0 then
      remember_runs(group, batch)
      discard(group)
      call('SREM', prefix .. 'groups', name)
    elseif number(group._was.unfinished) == 0 then
      call('SADD', prefix .. 'groups', name)
    end
    if batch.finished and unfinished(batch) > 0 then
      local rest = now - number(batch.last_end)
      if rest >= 1 then
        add_seconds(batch, 'rested', rest)
        local rests = (batch.rests or '') .. batch.last_end .. ' ' .. now_stamp .. '\n'
        set(batch, 'rests', #rests > 1000 and rests:match('\n(.*)') or rests)
      end
      set(batch, 'finished', nil)
    end
    if unfinished(batch) == 0 or (batch.paused and number(batch.running) == 0) then signal('batch:' .. batch._id) end
  end
  for batch, used in pairs(usage) do
    for field, seconds in pairs(used) do
      call('HINCRBYFLOAT', prefix .. 'usage:' .. batch._id, field, string.format('%.6f', seconds))
    end
  end
  for name, lines in pairs(ended) do
    call('XADD', prefix .. 'ended:' .. name, '*', 'jobs', table.concat(lines, '\n'))
    local batch = load('batch', name)
    set(batch, 'last_end', now_stamp)
    if unfinished(batch) == 0 then set(batch, 'finished', 1) end
  end
end
