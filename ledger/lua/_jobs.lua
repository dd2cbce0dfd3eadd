-- A job's transitions. `move` alone changes a state, so the counters and indexes always agree with it.

local FINAL = {done = true, failed = true, cancelled = true, skipped = true}
local ALONE_AFTER_LOSSES, FAIL_AFTER_LOSSES, HISTORY_BYTES = 3, 6, 4000

local counts, ended, moved_groups, chores, unblocked = {}, {}, {}, {}, {}

local function is_gate(id) return id:byte() == 64 end
local function load_job(id) return load(is_gate(id) and 'gate' or 'job', id) end

local function batch_of(job)
  job._batch = job._batch or load('batch', job._id:match('^@?([^/]*)'))
  return job._batch
end

local shapes = {}
local function shape_of(text)
  if not shapes[text] then
    local function field(name) return tonumber(text:match(name .. '=(%d+)')) end
    local nodes = field('nodes') or 1
    shapes[text] = {nodes = nodes, cores = field('cores') * nodes, gpus = (field('gpus') or 0) * nodes}
  end
  return shapes[text]
end

local function count_in_group(job, amount)
  local name = batch_of(job)._id .. '|' .. job.shape
  local group = moved_groups[name] or load('group', name) or blank('group', name)
  moved_groups[name] = group
  local placed = job.state == 'queued' or job.state == 'running'
  add(group, placed and job.state .. ':' .. job.site or job.state, amount)
  add(group, 'unfinished', amount)
  return name
end

local function count(job, amount)
  counts[job.state] = (counts[job.state] or 0) + amount
  add(batch_of(job), job.state, amount)
  if job.state == 'running' then
    local block = load('block', job.block)
    if block then
      add(block, 'busy_cores', amount * shape_of(job.shape).cores)
      set(block, 'idle_since', block.busy_cores == 0 and stamp(now) or nil)
    end
  end
  if not FINAL[job.state] then return count_in_group(job, amount) end
end

local function lane_key(job) return prefix .. 'lane:' .. job.site .. '|' .. job.shape end

local function free_peers(job)
  for id in job.peers:gmatch('%S+') do
    local peer = load('agent', id)
    if peer and peer.lent == job._id then set(peer, 'lent', nil) end
    signal('agent:' .. id)
  end
  set(job, 'peers', nil)
end

-- Who answers for the job: an agent, a site's collector, or nobody.
local function hand_to(job, holder)
  if job.holder then
    call('SREM', prefix .. 'held:' .. job.holder, job._id)
    if job.holder ~= request.agent then signal('agent:' .. job.holder) end
    if job.peers then free_peers(job) end
  elseif job.state == 'queued' then
    call('ZREM', lane_key(job), job._id)
  end
  if holder then call('SADD', prefix .. 'held:' .. holder, job._id) end
  set(job, 'holder', holder)
end

local function tell_children(job, pending, blocked)
  local children = call('LLEN', prefix .. 'children:' .. job._id)
  if children > 0 then
    chores[#chores + 1] = {kind = 'tell', parent = job._id, pending = pending, blocked = blocked, from = 0, to = children}
  end
end

local function note_end(job)
  local batch = batch_of(job)._id
  ended[batch] = ended[batch] or {}
  local quiet = job.state == 'done' and not job.log_last
  table.insert(ended[batch], (job.life or 0) .. (quiet and ' . ' or ' ! ') .. job._id)
  if job.state == 'failed' then call('SADD', prefix .. 'failed:' .. batch, job._id) end
  if job.reply then
    call('RPUSH', prefix .. 'replies', job._id)
    signal('replies')
  end
end

-- `changes` are set between leaving the old state and entering the new, since site and shape key the counters.
local function move(job, state, changes, to_front)
  local was, gate = job.state, is_gate(job._id)
  if not gate then
    if was then count(job, -1) end
    if state ~= 'running' and (job.holder or was == 'queued') then hand_to(job, nil) end
  end
  set(job, 'state', state)
  if changes then
    for field, value in pairs(changes) do set(job, field, value or nil) end
  end
  if FINAL[was] then
    add(job, 'life', 1)
    if was == 'failed' then call('SREM', prefix .. 'failed:' .. batch_of(job)._id, job._id) end
    tell_children(job, 0, -1)
  end
  if FINAL[state] then tell_children(job, state == 'done' and -1 or 0, state == 'done' and 0 or 1) end
  if gate then return end
  local group = count(job, 1)
  if state == 'ready' then
    call(to_front and 'LPUSH' or 'RPUSH', prefix .. 'ready:' .. group, job._id)
    signal('scheduler')
  elseif state == 'queued' then
    call('ZADD', lane_key(job), job.ticket, job._id)
  elseif FINAL[state] then
    if job.lost then set(job, 'lost', nil) end
    note_end(job)
  end
end

-- Follows from two counters: parents not yet done, and parents that ended otherwise. So news may come in any order.
local function follow_parents(job, cause)
  local blocked = number(job.blocked) > 0
  if job.state == 'skipped' and not blocked then move(job, 'waiting', {reason = false, ended = false}) end
  if job.state ~= 'waiting' then return end
  if batch_of(job).cancelling and not is_gate(job._id) then
    move(job, 'cancelled', {reason = 'cancelled by the user', ended = stamp(now)})
  elseif blocked then
    move(job, 'skipped', {reason = cause or 'a job that it runs after did not succeed', ended = stamp(now)})
  elseif number(job.pending) == 0 then
    move(job, is_gate(job._id) and 'done' or 'ready')
    if job.state == 'ready' then unblocked[#unblocked + 1] = job end
  end
end

-- Charges a run that is over, whatever came of it. A sign of -1 takes the charge back.
local function charge(job, ended_at, sign)
  local seconds, shape = math.max(ended_at - number(job.started), 0) * (sign or 1), shape_of(job.shape)
  local batch, block = batch_of(job), load('block', job.block)
  add_seconds(batch, 'core_seconds', seconds * shape.cores)
  if shape.gpus > 0 then add_seconds(batch, 'gpu_seconds', seconds * shape.gpus) end
  if block then
    add_seconds(block, 'busy_core_seconds', seconds * shape.cores)
    add_seconds(batch, 'node_seconds', seconds * shape.cores / math.max(number(block.cores_per_node), 1))
    if shape.gpus > 0 then add_seconds(block, 'busy_gpu_seconds', seconds * shape.gpus) end
  end
  return seconds
end

local function remember_run(job, outcome, ended_at)
  local line = table.concat({job.block, job.agent, job.host, job.started, stamp(ended_at), outcome}, ' ') .. '\n'
  local history = (job.history or '') .. line
  set(job, 'history', #history > HISTORY_BYTES and history:match('\n(.*)') or history)
end

local function fail(job, reason, ended_at)
  move(job, 'failed', {reason = reason, ended = stamp(ended_at or now)})
  event('job failed', job._id, reason)
  local batch = batch_of(job)
  if not batch.max_fails or batch.paused then return end
  local percent = batch.max_fails:match('(.*)%%')
  local most = percent and batch.total * percent / 100 or number(batch.max_fails)
  if batch.failed - number(batch.excused) >= most then
    set(batch, 'paused', 'its failures reached --max-fails ' .. batch.max_fails)
    event('batch paused', batch._id, batch.paused)
  end
end

-- For a job that never started: it counts as nothing, but travels by itself from now on.
local function give_back(job) move(job, 'ready', {solo = 1}, true) end

local function requeue(job, cause, reason, ended_at, shape)
  charge(job, ended_at)
  remember_run(job, cause, ended_at)
  add(job, 'requeues', 1)
  add(batch_of(job), 'requeues', 1)
  add(batch_of(job), 'requeues:' .. cause, 1)
  move(job, 'ready', {reason = reason, solo = 1, shape = shape}, true)
  event('job requeued', job._id, reason)
end

-- The job's agent is gone. If nothing explains that, the job may have been the cause.
local function take_back(job, reason, unexplained)
  local losses, shape = number(job.losses) + (unexplained and 1 or 0), job.shape
  if job.state ~= 'running' then return give_back(job) end
  if unexplained then set(job, 'losses', losses) end
  if losses >= FAIL_AFTER_LOSSES then
    charge(job, now)
    return fail(job, 'its agent died under it ' .. losses .. ' times, the last three with the node to itself')
  end
  if losses >= ALONE_AFTER_LOSSES and not shape:find('alone=') then shape = shape .. ' alone=1' end
  local had_peers = job.peers
  requeue(job, 'lost', reason, now, shape)
  if not had_peers then set(job, 'lost', unexplained and 'unexplained' or 'explained') end
end

local function cancel(job)
  if FINAL[job.state] then return false end
  if job.state == 'running' then charge(job, now) end
  move(job, 'cancelled', {reason = 'cancelled by the user', ended = stamp(now)})
  return true
end

local function unfinished(batch)
  return number(batch.waiting) + number(batch.ready) + number(batch.queued) + number(batch.running)
end

local function write_counters()
  for state, amount in pairs(counts) do
    if amount ~= 0 then call('HINCRBY', prefix .. 'counts', state, amount) end
  end
  for name, group in pairs(moved_groups) do
    if group.ready == 0 then call('UNLINK', prefix .. 'ready:' .. name) end
    if group.unfinished == 0 then
      discard(group)
      call('SREM', prefix .. 'groups', name)
    elseif number(group._was.unfinished) == 0 then
      call('SADD', prefix .. 'groups', name)
    end
    local batch = load('batch', name:match('^[^|]*'))
    if unfinished(batch) == 0 or (batch.paused and number(batch.running) == 0) then signal('batch:' .. batch._id) end
  end
  for name, lines in pairs(ended) do
    call('XADD', prefix .. 'ended:' .. name, '*', 'jobs', table.concat(lines, '\n'))
    set(load('batch', name), 'last_end', stamp(now))
  end
end
