-- These functions create and cancel many jobs at once. For a plain job they skip the record, which costs more than
-- the write itself. Every other job goes through `move`.

local function count_plain(batch, shape, stage, state, amount)
  return count({_batch = batch, shape = shape, stage = stage, state = state}, amount)
end

-- Stores a stage's description, and returns what its jobs have as their `stage`: its number, and then any height.
-- Those of the first stage have nothing, which saves memory. So do those past the limit.
local function stage_label(batch, name, height, description)
  local key = prefix .. 'stages:' .. batch._id
  local label = call('HGET', key, 'name:' .. name)
  if not label then
    local serial = call('HLEN', key) / 2
    if serial >= Constant.MOST_STAGES then return nil end
    label = height > 0 and serial .. '@' .. height or serial > 0 and tostring(serial) or ''
  end
  call('HSET', key, 'name:' .. name, label, label, description)
  return label ~= '' and label or nil
end

-- The columns hold the jobs' names, specs and shapes, their numbers of parents, where to reply, and their stages.
-- The last four are cut short if they say the same for all jobs.
local function create_jobs(batch, chunk)
  local names, specs, shapes_of, parents_of, replies, stages_of = unpack(chunk.columns)
  local labels, counted = {}, {}
  for _, stage in ipairs(chunk.stages or {}) do labels[stage[1]] = stage_label(batch, unpack(stage)) end
  local ready, stem, context, key_stem = {}, batch._id .. '/', chunk.context, prefix .. 'job:'
  local forgotten = prefix .. 'forgotten:' .. batch._id
  local has_forgotten = call('EXISTS', forgotten) == 1
  for i = 1, #names do
    local id, shape, parents = stem .. names[i], shapes_of[i] or shapes_of[1], parents_of[i] or 0
    local stage = stages_of and labels[stages_of[i] or stages_of[1]]
    local life, last_state = (has_forgotten and call('HGET', forgotten, id) or ''):match('(%d+) (.*)')
    if parents == 0 and not replies[i] and not life and not chunk.hold then
      redis.call('HSET', key_stem .. id, 'state', JobState.READY, 'spec', specs[i], 'shape', shape, 'context', context)
      if stage then redis.call('HSET', key_stem .. id, 'stage', stage) end
      local key, alike = group_key(shape, stage), counted[shape] or {}
      counted[shape], alike[stage or false] = alike, (alike[stage or false] or 0) + 1
      local ids = ready[key] or {}
      ready[key], ids[#ids + 1] = ids, id
    else
      if replies[i] then set(batch, 'replies', 1) end
      local job = blank('job', id)
      if chunk.hold then put_on_hold(job, chunk.hold) end
      move(job, (parents > 0 or life) and JobState.WAITING or JobState.READY, {spec = specs[i], shape = shape,
        context = context, pending = parents > 0 and parents, links = parents > 0 and batch.tag, reply = replies[i],
        life = life, stage = stage})
      if life then
        set(batch, 'has_children', 1)
        undo_end(job, last_state)
        follow_parents(job)
      end
    end
  end
  for key, ids in pairs(ready) do call('RPUSH', prefix .. 'ready:' .. batch._id .. '|' .. key, unpack(ids)) end
  for shape, alike in pairs(counted) do
    for stage, jobs in pairs(alike) do count_plain(batch, shape, stage or nil, JobState.READY, jobs) end
  end
  -- Sealing counted them as waiting, so that the batch never looks finished while it is being admitted.
  add(batch, JobState.WAITING, -#names)
  counts[JobState.WAITING] = (counts[JobState.WAITING] or 0) - #names
  call('RPUSH', members_key(batch._id), unpack(names))
  return #names
end

-- Returns the shape and the stage of one of the batch's groups whose list has only plain, ready jobs of one stage.
local function plain_group(batch)
  if batch.edits or batch.replies then return nil end
  for _, name in ipairs(call('SMEMBERS', prefix .. 'groups')) do
    local group = name:match('^[^|]*') == batch._id and load('group', name)
    if group and number(group.ready) > 0 and number(group.ready) == call('LLEN', prefix .. 'ready:' .. name) then
      local found, jobs = nil, 0
      for stage in pairs(stages_in(name, group)) do
        local ready = stage ~= '' and number(group[of_stage(stage, JobState.READY)]) or 0
        if ready > 0 then found, jobs = stage, ready end
      end
      if not found or jobs == number(group.ready) then return name:match('|([^|]*)'), found end
    end
  end
end

-- Cancels up to `most` of the last jobs of such a group. It returns how many, and how many of those were not plain.
local function cancel_ready(batch, shape, stage, most)
  local ids, keys = call('RPOP', prefix .. 'ready:' .. batch._id .. '|' .. group_key(shape, stage), most), {}
  for i, id in ipairs(batch.has_children and ids or {}) do keys[i] = children_key(id) end
  send_all_gathered()
  local has_children, loaded, plain = #keys > 0 and redis.call('EXISTS', unpack(keys)) > 0, records.job, {}
  local reason, ended_at, key_stem = new_reason(Why.CANCELLED), now_stamp, prefix .. 'job:'
  local text, code = reason.text, cjson.encode({code = reason.code})
  for i = 1, #ids do
    local id = ids[i]
    if has_children or loaded[id] then
      cancel(load_job(id))
    else
      redis.call('HSET', key_stem .. id, 'state', JobState.CANCELLED, 'reason', text, 'reason_code', code,
        'ended', ended_at)
      plain[#plain + 1] = id
    end
  end
  if #plain > 0 then
    count_plain(batch, shape, stage, JobState.READY, -#plain)
    count_plain(batch, shape, stage, JobState.CANCELLED, #plain)
    ended[batch._id] = ended[batch._id] or {}
    table.insert(ended[batch._id], '0 ! ' .. table.concat(plain, '\n0 ! '))
  end
  return #ids, #ids - #plain
end
