-- These functions create and cancel many jobs at once. For a plain job they skip the record, which costs more than
-- the write itself. Every other job goes through `move`.

local function count_plain(batch, shape, state, amount) return count({_batch = batch, shape = shape, state = state}, amount) end

-- Each entry has a job's name, spec and shape, its number of parents, and where to reply.
local function create_jobs(batch, chunk)
  local names, ready, stem, context = {}, {}, batch._id .. '/', chunk.context
  local key_stem = prefix .. 'job:'
  for i, entry in ipairs(chunk.jobs) do
    local id, shape, parents = stem .. entry[1], entry[3], entry[4]
    names[i] = entry[1]
    if parents == 0 and not entry[5] then
      redis.call('HSET', key_stem .. id, 'state', JobState.READY, 'spec', entry[2], 'shape', shape, 'context', context)
      local ids = ready[shape] or {}
      ready[shape], ids[#ids + 1] = ids, id
    else
      move(blank('job', id), parents > 0 and JobState.WAITING or JobState.READY, {spec = entry[2], shape = shape,
        context = context, pending = parents > 0 and parents, links = parents > 0 and batch.tag, reply = entry[5]})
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

local function cancel_members(batch, names)
  local stem, children_keys = batch._id .. '/', {}
  for i, name in ipairs(names) do children_keys[i] = children_key(stem .. name) end
  send_all_gathered()
  local has_children = #names > 0 and redis.call('EXISTS', unpack(children_keys)) > 0
  local reason, ended_at, loaded, cancelled = new_reason(Why.CANCELLED), stamp(now), records.job, {}
  local code, key_stem, lines = cjson.encode({code = reason.code}), prefix .. 'job:', ended[batch._id] or {}
  for _, name in ipairs(names) do
    local id = stem .. name
    local key = key_stem .. id
    local row = not (has_children or loaded[id]) and redis.call('HMGET', key, 'state', 'shape', 'reply', 'attempts', 'life')
    if row and row[1] == JobState.READY and not (row[3] or row[4] or row[5]) then
      redis.call('HSET', key, 'state', JobState.CANCELLED, 'reason', reason.text, 'reason_code', code, 'ended', ended_at)
      cancelled[row[2]], lines[#lines + 1] = (cancelled[row[2]] or 0) + 1, '0 ! ' .. id
      ended[batch._id] = lines
    elseif name ~= '' and not (row and FINAL[row[1]]) then
      ended[batch._id] = lines
      cancel(load_job(id))
    end
  end
  if #lines == 0 then ended[batch._id] = nil end
  for shape, amount in pairs(cancelled) do
    count_plain(batch, shape, JobState.READY, -amount)
    count_plain(batch, shape, JobState.CANCELLED, amount)
  end
end
