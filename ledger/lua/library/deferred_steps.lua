-- Some work is too large for one call, because Redis answers nobody else while a script runs.
-- Each step does a bounded part of it, and returns whether more is left. The rest is stored for any later caller.

local STEP = 500
local budget = STEP
local steps = {}

local function next_entries(step, key)
  local entries = call('LRANGE', prefix .. key, step.from, math.min(step.from + budget, step.to) - 1)
  step.from = #entries > 0 and step.from + #entries or step.to
  budget = budget - math.max(#entries, 1)
  return entries
end

-- Tells a job's children that it has ended or was retried.
function steps.tell(step)
  local parent = step.blocked > 0 and load_job(step.parent)
  for _, entry in ipairs(next_entries(step, 'children:' .. step.parent)) do
    local serial, id = entry:match('^(%d+) (.*)')
    local child = load_job(id)
    if child and batch_of(child).serial == serial and not batch_of(child).forgetting then
      if step.pending ~= 0 then add(child, 'pending', step.pending) end
      if step.blocked ~= 0 then add(child, 'blocked', step.blocked) end
      follow_parents(child, parent)
    end
  end
  return step.from < step.to
end

local function create_jobs(batch, chunk)
  local names = {}
  for i, entry in ipairs(chunk.jobs) do
    local name, spec, shape, parents, reply = unpack(entry)
    local job = blank('job', batch._id .. '/' .. name)
    job._batch, names[i] = batch, name
    move(job, parents > 0 and JobState.WAITING or JobState.READY,
      {spec = spec, shape = shape, context = chunk.context, pending = parents > 0 and parents, reply = reply})
  end
  -- Sealing counted them as waiting, so that the batch never looks finished while it is being admitted.
  add(batch, JobState.WAITING, -#names)
  counts[JobState.WAITING] = (counts[JobState.WAITING] or 0) - #names
  call('RPUSH', prefix .. 'members:' .. batch._id, unpack(names))
  return #names
end

local function create_barriers(batch, chunk)
  for _, entry in ipairs(chunk.gates) do
    local id, parents = unpack(entry)
    -- No link will ever update the barrier of an empty batch, so that one is done from the start.
    move(blank(BARRIER, id), parents > 0 and JobState.WAITING or JobState.DONE, {pending = parents})
    call('RPUSH', barriers_key(batch._id), id)
  end
  return #chunk.gates
end

local function create_links(batch, chunk)
  for _, link in ipairs(chunk.links) do
    local child, parent = load_job(link[1]), load_job(link[2])
    if parent and parent.state == JobState.DONE then
      add(child, 'pending', -1)
    else
      if parent then call('RPUSH', prefix .. 'children:' .. parent._id, batch.serial .. ' ' .. child._id) end
      if not parent or FINAL[parent.state] then add(child, 'blocked', 1) end
    end
    follow_parents(child, parent)
  end
  return #chunk.links
end

-- Turns one chunk of a sealed submission into jobs, barriers or links.
function steps.admit(step)
  local batch, key = load('batch', step.batch), prefix .. 'staging:' .. step.token
  local chunk = cmsgpack.unpack(call('LPOP', key))
  budget = budget - (chunk.jobs and create_jobs or chunk.gates and create_barriers or create_links)(batch, chunk)
  if call('EXISTS', key) == 1 then return true end
  set(batch, 'admitting', nil)
end

function steps.cancel(step)
  local batch = load('batch', step.batch)
  if batch.admitting then
    budget = budget - 1
    return true
  end
  step.to = number(batch.total)
  for _, name in ipairs(next_entries(step, 'members:' .. batch._id)) do cancel(load_job(batch._id .. '/' .. name)) end
  if step.from < step.to and unfinished(batch) > 0 then return true end
  set(batch, 'cancelling', nil)
end

function steps.forget(step)
  local name = step.batch
  local members = call('RPOP', prefix .. 'members:' .. name, STEP)
  local entries = members or call('RPOP', barriers_key(name), STEP) or {}
  for _, entry in ipairs(entries) do
    local id = members and name .. '/' .. entry or entry
    call('UNLINK', prefix .. (members and 'job' or BARRIER) .. ':' .. id, prefix .. 'children:' .. id)
  end
  budget = budget - math.max(#entries, 1)
  if #entries > 0 then return true end
  for _, kind in ipairs({'contexts', 'logs', 'usage', 'ended', 'failed', 'dependents'}) do
    call('UNLINK', prefix .. kind .. ':' .. name)
  end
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

-- Every script that changes a record ends with this.
local function finish(reply)
  run_deferred_steps()
  write_counters()
  write_records()
  for channel in pairs(signals) do call('PUBLISH', prefix .. channel, '') end
  return cmsgpack.pack(reply)
end
