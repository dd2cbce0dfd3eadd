-- These functions record how long jobs run: for each stage of a group, and after that for each kind of job.
-- Times are in milliseconds. A group's fields for one stage start with the job's `stage` and a space, if it has one.

local MOST_KINDS, RUNS_REMEMBERED = 1000, 20

local function of_stage(stage, field) return stage and stage ~= '' and stage .. ' ' .. field or field end

local function note_start(group, stage, at)
  local ms, first, last = math.floor(at * 1000), of_stage(stage, 'first_start'), of_stage(stage, 'last_start')
  if not group[first] then set(group, first, ms) end
  if ms > number(group[last]) then set(group, last, ms) end
end

local function note_run(group, stage, seconds)
  local ms, longest = math.ceil(seconds * 1000), of_stage(stage, 'longest_ms')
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

local function runs_of_kind(kind)
  local runs, mean, longest = (call('HGET', prefix .. 'kinds', kind) or ''):match('(%d+) (%d+) (%d+)')
  return number(runs), number(mean), number(longest)
end

-- The latest runs count most, since a program's inputs change.
local function remember_runs(group)
  for stage, found in pairs(stages_in(group._id, group)) do
    if found.kind and group[of_stage(stage, 'runs')] then
      local key, earlier, mean, longest = prefix .. 'kinds', runs_of_kind(found.kind)
      if earlier == 0 and call('HLEN', key) >= MOST_KINDS then call('HDEL', key, call('HRANDFIELD', key)) end
      local runs = earlier + group[of_stage(stage, 'runs')]
      call('HSET', key, found.kind, string.format('%d %d %d', math.min(runs, RUNS_REMEMBERED),
        (mean * earlier + group[of_stage(stage, 'run_ms')]) / runs,
        math.max(number(group[of_stage(stage, 'longest_ms')]), longest * earlier / runs)))
    end
  end
end
