-- Some work is too large for one call, because Redis answers nobody else while a script runs.
-- Each step does a bounded part of it, and returns whether more is left. The rest is stored for any later caller.

local STEP = 500
local BULK_GAIN = 6  -- So many plain jobs cost as much in bulk as one does alone.
local RECEIPT_SECONDS = 600
local budget = STEP
local steps = {}

local function next_entries(step, key)
  local entries = call('LRANGE', prefix .. key, step.from, math.min(step.from + math.ceil(budget), step.to) - 1)
  step.from = #entries > 0 and step.from + #entries or step.to
  budget = budget - math.max(#entries, 1)
  return entries
end

-- Tells a job's children that it has ended, or runs again.
function steps.tell(step)
  local parent = (step.blocked > 0 or step.holds) and load_job(step.parent) or nil
  for _, entry in ipairs(next_entries(step, 'children:' .. step.parent)) do
    tell_child(entry, parent, step)
  end
  if step.from < step.to then return true end
  if step.holds and parent then
    set(parent, 'holds', number(parent.holds) > 1 and parent.holds - 1 or nil)
    follow_parents(parent)
  end
end

local function resume(batch)
  set(batch, 'excused', math.min(number(batch.paused and batch.failed or batch.excused), number(batch.failed)))
  set_reason(batch, 'paused', nil)
  signal('scheduler')
end

-- Applies one chunk of a sealed submission.
function steps.admit(step)
  local batch, key = load('batch', step.batch), prefix .. 'staging:' .. step.token
  local chunk, changed = cmsgpack.unpack(call('LPOP', key)), 0
  -- Release 0.1.0 staged jobs as rows.
  if chunk.jobs then
    chunk.columns = {{}, {}, {}, {}, {}}
    for row, entry in ipairs(chunk.jobs) do
      for column = 1, 5 do chunk.columns[column][row] = entry[column] end
    end
  end
  if chunk.columns then budget = budget - create_jobs(batch, chunk) / BULK_GAIN end
  for kind, edit in pairs(edits) do
    for _, entry in ipairs(chunk[kind] or {}) do
      if edit(batch, entry, chunk) then changed = changed + 1 end
      budget = budget - 1
    end
  end
  if changed > 0 then
    call('INCRBY', prefix .. 'sealed:' .. step.token, changed)
    call('EXPIRE', prefix .. 'sealed:' .. step.token, RECEIPT_SECONDS)
    set(batch, 'edits', now_stamp)
    set(batch, 'excused', math.min(number(batch.excused), number(batch.failed)))
  end
  if call('EXISTS', key) == 1 then return true end
  set(batch, 'admitting', nil)
  if step.resume and not is_paused_by_user(batch) then resume(batch) end
  signal('scheduler')
end

-- Cancels what agents have of a batch, because those jobs may be far down its list of members.
function steps.cancel_held(step)
  local batch, agents = load('batch', step.batch), call('ZRANGE', prefix .. 'leases', step.from, step.from + 49)
  if not (batch and batch.cancelling) then return false end
  for _, agent in ipairs(agents) do
    step.from, budget = step.from + 1, budget - 1
    for _, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. agent)) do
      if batch_name_of(id) == batch._id and cancel(load_job(id)) then budget = budget - 1 end
    end
    if budget <= 0 then break end
  end
  return #agents > 0
end

function steps.cancel(step)
  local batch = load('batch', step.batch)
  if batch.admitting then
    budget = budget - 1
    return true
  end
  local shape, stage
  if not step.walking then shape, stage = plain_group(batch) end
  if shape then
    local jobs, singly = cancel_ready(batch, shape, stage, math.ceil(budget * (batch.has_children and 1 or BULK_GAIN)))
    budget = budget - math.max(jobs / BULK_GAIN, singly, 1)
    return true
  end
  step.to, step.walking = call('LLEN', members_key(batch._id)), true
  for _, name in ipairs(unfinished(batch) > 0 and next_entries(step, 'members:' .. batch._id) or {}) do
    if name ~= '' then cancel(load_job(batch._id .. '/' .. name)) end
  end
  if step.from < step.to and unfinished(batch) > 0 then return true end
  set(batch, 'cancelling', nil)
end

-- Returns the other batches in which jobs run after this one.
local function dependent_batches(id)
  local own, found = batch_name_of(id), {}
  for _, entry in ipairs(call('LRANGE', children_key(id), 0, -1)) do
    local name = entry:match(' @?([^/]*)')
    if name ~= own and not found[name] and linked_child(entry) then found[name] = true end
  end
  return found
end

-- Jobs of other batches stay linked to a forgotten one, so that a new job of its name makes them run again.
local function forget_links(id, state)
  local dependents, forgotten = dependent_batches(id), prefix .. 'forgotten:' .. batch_name_of(id)
  for name in pairs(dependents) do call('SADD', prefix .. 'orphans:' .. name, id) end
  if next(dependents) then
    call('HSET', forgotten, id, '0 ' .. state)
  else
    call('UNLINK', children_key(id))
    call('HDEL', forgotten, id)
  end
end

-- Each of these deletes some of one kind of the batch's keys, and returns the entries that it has dealt with.
local forgetting = {
  function(name)
    local key = prefix .. 'forgetting:' .. name
    local ids = call('HRANDFIELD', key, STEP)
    for _, id in ipairs(ids) do
      if call('EXISTS', prefix .. 'job:' .. id) == 0 then forget_links(id, call('HGET', key, id):match(' (.*)')) end
      call('HDEL', key, id)
    end
    return ids
  end,
  function(name)
    local members, has_children = call('RPOP', members_key(name), STEP) or {}, load('batch', name).has_children
    for _, member in ipairs(members) do
      local id = name .. '/' .. member
      if has_children and call('EXISTS', children_key(id)) == 1 then
        forget_links(id, call('HGET', prefix .. 'job:' .. id, 'state'))
      end
      call('UNLINK', prefix .. 'job:' .. id)
    end
    return members
  end,
  function(name)
    local ids = call('RPOP', barriers_key(name), STEP) or {}
    for _, id in ipairs(ids) do
      local waits_for = id:match('([^/]*)$')
      call('UNLINK', prefix .. BARRIER .. ':' .. id, children_key(id))
      call('SREM', prefix .. 'barriers:' .. waits_for, id)
      local is_last = call('EXISTS', prefix .. 'barriers:' .. waits_for) == 0
      if is_last then call('SREM', prefix .. 'batch_globs', waits_for) end
    end
    return ids
  end,
  function(name)
    local ids = call('SPOP', prefix .. 'orphans:' .. name, STEP)
    for _, id in ipairs(ids) do
      local batch = batch_name_of(id)
      local entry = not load('batch', batch) and call('HGET', prefix .. 'forgotten:' .. batch, id)
      if entry then forget_links(id, entry:match(' (.*)')) end
    end
    return ids
  end,
  function(name)
    local key = prefix .. 'scripts:' .. name
    local scripts = call('HRANDFIELD', key, STEP)
    for _, script in ipairs(scripts) do
      local id = call('HGET', key, script)
      call('ZREMRANGEBYSCORE', prefix .. 'scripts', id, id)
      call('HDEL', key, script)
    end
    return scripts
  end,
  function(name)
    local digests = call('HRANDFIELD', prefix .. 'pieces:' .. name, STEP)
    for _, digest in ipairs(digests) do
      call('HDEL', prefix .. 'pieces:' .. name, digest)
      if call('HINCRBY', prefix .. 'piece_users', digest, -1) <= 0 then
        call('HDEL', prefix .. 'piece_users', digest)
        call('HDEL', prefix .. 'pieces', digest)
      end
    end
    return digests
  end,
}

function steps.forget(step)
  local name = step.batch
  for _, forget_some in ipairs(forgetting) do
    local entries = #forget_some(name)
    budget = budget - entries
    if entries > 0 then return true end
  end
  for _, kind in ipairs({'contexts', 'logs', 'usage', 'ended', 'failed', 'dependents', 'stages', 'entries', 'runs'}) do
    call('UNLINK', prefix .. kind .. ':' .. name)
  end
  call('SREM', prefix .. 'unlinked', name)
  call('HDEL', prefix .. 'locked', name)
  discard(load('batch', name))
end

-- Takes back the jobs of one agent of a block that has ended.
function steps.remove_agents(step)
  local block, id = load('block', step.block), call('SRANDMEMBER', block_agents_key(step.block))
  if not (id and block and block.state == BlockState.ENDED) then return false end
  local reason = new_reason(Why.BLOCK_ENDED, {block = block._id, cause = stored_reason(block, 'reason')})
  budget = budget - 1 - remove_agent(load('agent', id), AgentState.LOST, reason, step.unexplained)
  return true
end

local function run_deferred_steps()
  local i = 1
  while deferred_steps[i] do
    local step = deferred_steps[i]
    local more = budget <= 0 or steps[step.kind](step)
    if more and budget > 0 then
      deferred_steps[#deferred_steps + 1] = step
    elseif more then
      call('RPUSH', DEFERRED_STEPS, cmsgpack.pack(step))
      signal('scheduler')
    end
    i = i + 1
  end
  deferred_steps = {}
end

-- Says whether a submission still holds its batch's lock, or is still being applied.
local function is_submitting(batch_name, token)
  local has_lock = call('GET', prefix .. 'submitting:' .. batch_name) == token
  return has_lock or call('EXISTS', prefix .. 'staging:' .. token) == 1
end

-- Says whether another batch's submission is making a barrier for this batch's jobs, so that none may join now.
local function is_watched(name)
  local watched = false
  for _, entry in ipairs(call('SMEMBERS', prefix .. 'watching')) do
    local watcher, token, wanted = entry:match('(%S+) (%S+) (%S+)')
    if is_submitting(watcher, token) then
      watched = watched or (watcher ~= name and (wanted == name or wanted == '*'))
    else
      call('SREM', prefix .. 'watching', entry)
    end
  end
  return watched
end

local function add_hook(batch, hook)
  hook.batch, hook.number = batch._id, next_serial('hook')
  for _, field in ipairs({'total', JobState.DONE, JobState.FAILED, JobState.CANCELLED, JobState.SKIPPED}) do
    hook[field] = number(batch[field])
  end
  call('RPUSH', prefix .. 'hooks', cjson.encode(hook))
  signal('hooks')
end

-- Every script that changes a record ends with this.
local function finish(reply)
  -- The command of `--on-end` is due each time that the batch has ended, or has paused itself.
  local function announce_batch(batch)
    local has_paused = batch.paused and number(batch.running) == 0 and not is_paused_by_user(batch)
    local state = unfinished(batch) == 0 and 'ended' or has_paused and 'paused' or nil
    local is_changing = batch.admitting or number(batch.stopping) > 0
    if state == batch.announced or batch.forgetting or (state and is_changing) then return end
    set(batch, 'announced', state)
    if state then add_hook(batch, {on_end = batch.on_end, paused = state == 'paused'}) end
  end

  -- A stall begins when a batch has work and runs none of it. A job that starts and ends in one call ends it too.
  local function watch_for_stall(batch)
    local is_idle = unfinished(batch) > 0 and number(batch.running) == 0 and not is_paused_by_user(batch)
    if not (batch.on_stall and is_idle) then
      if batch.stalling then call('ZREM', prefix .. 'stalls', batch._id) end
      set(batch, 'stalling', nil)
    elseif not batch.stalling or batch._was.running ~= nil or batch._was.stall_seconds ~= nil then
      set(batch, 'stalling', 1)
      call('ZADD', prefix .. 'stalls', stamp(now + batch.stall_seconds), batch._id)
    end
  end

  -- A new cap lets the scheduler judge the batch again.
  local function end_budget_pause(batch)
    local has_new_cap = batch._was.max_core_hours ~= nil or batch._was.max_gpu_hours ~= nil
    if has_new_cap and stored_reason(batch, 'paused').code == (Why.OVER_BUDGET).code then
      set_reason(batch, 'paused', nil)
      signal('scheduler')
    end
  end

  run_deferred_steps()
  write_counters()
  for _, batch in pairs(records.batch) do
    if batch and batch._was then
      if batch.paused then end_budget_pause(batch) end
      if batch.on_end then announce_batch(batch) end
      if batch.on_stall or batch.stalling then watch_for_stall(batch) end
    end
  end
  write_records()
  for channel in pairs(signals) do call('PUBLISH', prefix .. channel, '') end
  return cmsgpack.pack(reply)
end
