-- These functions record how long jobs run: for each stage of a group, and after that for each kind of job.
-- Times are in milliseconds. A group's fields for one stage start with the job's `stage` and a space, if it has one.

local function of_stage(stage, field) return stage and stage ~= '' and stage .. ' ' .. field or field end

-- Counts a run that began at this time as running, or with an amount of -1 as no longer running.
-- `starts_ms` sums how long after `first_start` the running jobs began, which gives their mean age.
local function note_running(group, stage, at, amount)
  local ms, first, last = math.floor(at * 1000), of_stage(stage, 'first_start'), of_stage(stage, 'last_start')
  if not group[first] then set(group, first, ms) end
  if ms > number(group[last]) then set(group, last, ms) end
  add(group, of_stage(stage, 'starts_ms'), amount * (ms - group[first]))
end

local function note_run(group, stage, seconds)
  local ms, longest = math.ceil(seconds * 1000), of_stage(stage, 'longest_ms')
  add(group, of_stage(stage, 'square_ms'), ms * ms)
  add(group, of_stage(stage, 'runs'), 1)
  add(group, of_stage(stage, 'run_ms'), ms)
  if ms > number(group[longest]) then set(group, longest, ms) end
end

-- Returns each of a group's stages, with its description and the kind of its jobs, which is their program and shape.
local function stages_in(group_name, fields)
  local batch, shape, has_height = group_name:match('^([^|]*)|([^|]*)(|?)')
  local stages = {[''] = has_height == '' and {} or nil}
  for field in pairs(fields) do
    local stage = field:match('^(%S+) ')
    if stage then stages[stage] = {} end
  end
  for stage, found in pairs(stages) do
    found.description = call('HGET', prefix .. 'stages:' .. batch, stage) or nil
    local program = found.description and found.description:match('"program": "([^"]+)"')
    found.kind = program and program .. '|' .. shape or nil
  end
  return stages
end

-- Returns the number, the mean and the longest of the runs, and 1 if the latest were of this batch.
local function runs_of_kind(kind, batch)
  local runs, mean, longest, serial = (call('HGET', prefix .. 'kinds', kind) or ''):match('(%d+) (%d+) (%d+) ?(.*)')
  return number(runs), number(mean), number(longest), serial == tostring(batch.serial) and 1 or 0
end

-- The latest runs count most, since a program's inputs change.
local function remember_runs(group, batch)
  local MOST_KINDS, RUNS_REMEMBERED = 1000, 20
  for stage, found in pairs(stages_in(group._id, group)) do
    if found.kind and group[of_stage(stage, 'runs')] then
      local key, earlier, mean, longest = prefix .. 'kinds', runs_of_kind(found.kind, batch)
      if earlier == 0 and call('HLEN', key) >= MOST_KINDS then call('HDEL', key, call('HRANDFIELD', key)) end
      local runs = earlier + group[of_stage(stage, 'runs')]
      call('HSET', key, found.kind, string.format('%d %d %d %s', math.min(runs, RUNS_REMEMBERED),
        (mean * earlier + group[of_stage(stage, 'run_ms')]) / runs,
        math.max(number(group[of_stage(stage, 'longest_ms')]), longest * earlier / runs), tostring(batch.serial)))
    end
  end
end
