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
    tell_child(entry, parent, step.pending, step.blocked)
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
  if changed > 0 or chunk.respec then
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

function steps.forget(step)
  local name = step.batch
  local members = call('RPOP', members_key(name), STEP)
  local entries = members or call('RPOP', barriers_key(name), STEP) or {}
  for _, entry in ipairs(entries) do
    local id = members and name .. '/' .. entry or entry
    call('UNLINK', prefix .. (members and 'job' or BARRIER) .. ':' .. id, children_key(id))
    if not members then call('SREM', prefix .. 'barriers:' .. id:match('([^/]*)$'), id) end
  end
  if #entries == 0 then
    entries = call('HRANDFIELD', prefix .. 'forgotten:' .. name, STEP)
    for _, id in ipairs(entries) do
      call('UNLINK', children_key(id))
      call('HDEL', prefix .. 'forgotten:' .. name, id)
    end
  end
  budget = budget - math.max(#entries, 1)
  if #entries > 0 then return true end
  for _, kind in ipairs({'contexts', 'logs', 'usage', 'ended', 'failed', 'dependents', 'stages'}) do
    call('UNLINK', prefix .. kind .. ':' .. name)
  end
  call('SREM', prefix .. 'unlinked', name)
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

-- The command of `--on-end` is due each time that the batch has ended, or has paused itself.
local function announce_batch(batch)
  local has_paused = batch.paused and number(batch.running) == 0 and not is_paused_by_user(batch)
  local state = unfinished(batch) == 0 and 'ended' or has_paused and 'paused' or nil
  if state == batch.announced or batch.forgetting or (state and batch.admitting) then return end
  set(batch, 'announced', state)
  if not state then return end
  local hook = {batch = batch._id, number = next_serial('hook'), on_end = batch.on_end, paused = state == 'paused'}
  for _, field in ipairs({'total', JobState.DONE, JobState.FAILED, JobState.CANCELLED, JobState.SKIPPED}) do
    hook[field] = number(batch[field])
  end
  call('RPUSH', prefix .. 'hooks', cjson.encode(hook))
  signal('hooks')
end

-- Every script that changes a record ends with this.
local function finish(reply)
  run_deferred_steps()
  write_counters()
  for _, batch in pairs(records.batch) do
    if batch and batch.on_end and batch._was then announce_batch(batch) end
  end
  write_records()
  for channel in pairs(signals) do call('PUBLISH', prefix .. channel, '') end
  return cmsgpack.pack(reply)
end
