-- These functions create and cancel many jobs at once. For a plain job they skip the record, which costs more than
-- the write itself. Every other job goes through `move`.

local function count_plain(batch, shape, state, amount)
  return count({_batch = batch, shape = shape, state = state}, amount)
end

-- The columns hold the jobs' names, specs and shapes, their numbers of parents, and where to reply.
-- The last three are cut short if they say the same for all jobs.
local function create_jobs(batch, chunk)
  local names, specs, shapes_of, parents_of, replies = unpack(chunk.columns)
  local ready, stem, context, key_stem = {}, batch._id .. '/', chunk.context, prefix .. 'job:'
  local forgotten = prefix .. 'forgotten:' .. batch._id
  local has_forgotten = call('EXISTS', forgotten) == 1
  for i = 1, #names do
    local id, shape, parents = stem .. names[i], shapes_of[i] or shapes_of[1], parents_of[i] or 0
    local life, last_state = (has_forgotten and call('HGET', forgotten, id) or ''):match('(%d+) (.*)')
    if parents == 0 and not replies[i] and not life then
      redis.call('HSET', key_stem .. id, 'state', JobState.READY, 'spec', specs[i], 'shape', shape, 'context', context)
      local ids = ready[shape] or {}
      ready[shape], ids[#ids + 1] = ids, id
    else
      if replies[i] then set(batch, 'replies', 1) end
      local job = blank('job', id)
      move(job, (parents > 0 or life) and JobState.WAITING or JobState.READY, {spec = specs[i], shape = shape,
        context = context, pending = parents > 0 and parents, links = parents > 0 and batch.tag, reply = replies[i],
        life = life})
      if life then
        undo_end(job, last_state)
        follow_parents(job)
      end
    end
  end
  for shape, ids in pairs(ready) do
    call('RPUSH', prefix .. 'ready:' .. count_plain(batch, shape, JobState.READY, #ids), unpack(ids))
  end
  -- Sealing counted them as waiting, so that the batch never looks finished while it is being admitted.
  add(batch, JobState.WAITING, -#names)
  counts[JobState.WAITING] = (counts[JobState.WAITING] or 0) - #names
  call('RPUSH', members_key(batch._id), unpack(names))
  return #names
end

-- Returns the shape of one of the batch's groups in whose list every entry is a plain, ready job.
local function plain_group(batch)
  if batch.edits or batch.replies then return nil end
  for _, name in ipairs(call('SMEMBERS', prefix .. 'groups')) do
    local group = name:match('^[^|]*') == batch._id and load('group', name)
    if group and number(group.ready) > 0 and number(group.ready) == call('LLEN', prefix .. 'ready:' .. name) then
      return name:match('|(.*)')
    end
  end
end

-- Cancels up to `most` of the last jobs of such a group. It returns how many, and how many of those were not plain.
local function cancel_ready(batch, shape, most)
  local ids, keys = call('RPOP', prefix .. 'ready:' .. batch._id .. '|' .. shape, most), {}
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
    count_plain(batch, shape, JobState.READY, -#plain)
    count_plain(batch, shape, JobState.CANCELLED, #plain)
    ended[batch._id] = ended[batch._id] or {}
    table.insert(ended[batch._id], '0 ! ' .. table.concat(plain, '\n0 ! '))
  end
  return #ids, #ids - #plain
end
