-- Work that can be too large for one call. Each step does a bounded part and says whether more is left.
-- What a call leaves over is stored, and any later caller carries it on.

local STEP = 500
local budget = STEP
local steps = {}

local function name_of(parent)
  return is_gate(parent._id) and 'a job of batch ' .. parent._id:match('([^/]*)$') or parent._id
end

local function skip_reason(parent)
  return 'it runs after ' .. name_of(parent) .. ', which ' .. (parent.state == 'failed' and 'failed' or 'did not succeed')
end

local function next_entries(chore, key)
  local entries = call('LRANGE', prefix .. key, chore.from, math.min(chore.from + budget, chore.to) - 1)
  chore.from = #entries > 0 and chore.from + #entries or chore.to
  budget = budget - math.max(#entries, 1)
  return entries
end

function steps.tell(chore)
  local parent = chore.blocked > 0 and load_job(chore.parent)
  for _, entry in ipairs(next_entries(chore, 'children:' .. chore.parent)) do
    local serial, id = entry:match('^(%d+) (.*)')
    local child = load_job(id)
    if child and batch_of(child).serial == serial and not batch_of(child).forgetting then
      if chore.pending ~= 0 then add(child, 'pending', chore.pending) end
      if chore.blocked ~= 0 then add(child, 'blocked', chore.blocked) end
      follow_parents(child, parent and skip_reason(parent))
    end
  end
  return chore.from < chore.to
end

local function create_jobs(batch, chunk)
  local names = {}
  for i, entry in ipairs(chunk.jobs) do
    local name, spec, shape, parents, reply = unpack(entry)
    local job = blank('job', batch._id .. '/' .. name)
    job._batch, names[i] = batch, name
    move(job, parents > 0 and 'waiting' or 'ready',
      {spec = spec, shape = shape, context = chunk.context, pending = parents > 0 and parents, reply = reply})
  end
  -- Sealing counted them as waiting, so that the batch never looks finished while it is being admitted.
  add(batch, 'waiting', -#names)
  counts.waiting = (counts.waiting or 0) - #names
  call('RPUSH', prefix .. 'members:' .. batch._id, unpack(names))
  return #names
end

local function create_gates(batch, chunk)
  for _, entry in ipairs(chunk.gates) do
    move(blank('gate', entry[1]), 'waiting', {pending = entry[2]})
    call('RPUSH', prefix .. 'gates:' .. batch._id, entry[1])
  end
  return #chunk.gates
end

local function link(batch, chunk)
  for _, pair in ipairs(chunk.links) do
    local child, parent, cause = load_job(pair[1]), load_job(pair[2]), nil
    if parent and parent.state == 'done' then
      add(child, 'pending', -1)
    else
      if parent then call('RPUSH', prefix .. 'children:' .. parent._id, batch.serial .. ' ' .. child._id) end
      if not parent or FINAL[parent.state] then
        add(child, 'blocked', 1)
        cause = parent and skip_reason(parent)
      end
    end
    follow_parents(child, cause)
  end
  return #chunk.links
end

function steps.admit(chore)
  local batch, key = load('batch', chore.batch), prefix .. 'staging:' .. chore.token
  local chunk = cmsgpack.unpack(call('LPOP', key))
  budget = budget - (chunk.jobs and create_jobs or chunk.gates and create_gates or link)(batch, chunk)
  if call('EXISTS', key) == 1 then return true end
  set(batch, 'admitting', nil)
end

function steps.cancel(chore)
  local batch = load('batch', chore.batch)
  if batch.admitting then
    budget = budget - 1
    return true
  end
  chore.to = number(batch.total)
  for _, name in ipairs(next_entries(chore, 'members:' .. batch._id)) do cancel(load_job(batch._id .. '/' .. name)) end
  if chore.from < chore.to and unfinished(batch) > 0 then return true end
  set(batch, 'cancelling', nil)
end

function steps.forget(chore)
  local name = chore.batch
  local members = call('RPOP', prefix .. 'members:' .. name, STEP)
  local entries = members or call('RPOP', prefix .. 'gates:' .. name, STEP) or {}
  for _, entry in ipairs(entries) do
    local id = members and name .. '/' .. entry or entry
    call('UNLINK', prefix .. (members and 'job:' or 'gate:') .. id, prefix .. 'children:' .. id)
  end
  budget = budget - math.max(#entries, 1)
  if #entries > 0 then return true end
  call('UNLINK', prefix .. 'contexts:' .. name, prefix .. 'logs:' .. name, prefix .. 'ended:' .. name,
    prefix .. 'failed:' .. name)
  discard(load('batch', name))
end

local function do_chores()
  local i = 1
  while chores[i] do
    local chore = chores[i]
    local more = budget <= 0 or steps[chore.kind](chore)
    if more and budget > 0 then
      chores[#chores + 1] = chore
    elseif more then
      call('RPUSH', prefix .. 'chores', cmsgpack.pack(chore))
      signal('scheduler')
    end
    i = i + 1
  end
  chores = {}
end

-- Ends every script that changes something.
local function finish(reply)
  do_chores()
  write_counters()
  write_records()
  for channel in pairs(signals) do call('PUBLISH', prefix .. channel, '') end
  return cmsgpack.pack(reply)
end
