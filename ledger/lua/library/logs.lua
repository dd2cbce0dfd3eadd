-- These functions note which output must leave the disk. scheduler/log_cleanup.py then removes it.

-- A log's place is its site and its path.
local function look_at_log(agent_id, place)
  call('HSET', prefix .. 'spare_logs', agent_id, place)
  signal('logs')
end

-- `owner` is a batch's name or a job's id. A later run under that name has a higher ticket, and keeps its output.
local function erase_output(agent_id, place, owner)
  call('SADD', prefix .. 'erasures:' .. agent_id, (call('HGET', prefix .. 'serials', 'ticket') or 0) .. ' ' .. owner)
  look_at_log(agent_id, place)
end

-- Redis's own files hold what was forgotten too, such as results and the ends of stderr, until it rewrites them.
local function erase_from_ledger_files()
  call('INCR', prefix .. 'uncompacted')
  signal('logs')
end

local function erase_output_of_job(job)
  erase_from_ledger_files()
  local agents = {[job.agent or false] = true}
  for agent_id in (job.history or ''):gmatch('%S+ (%S+)[^\n]*\n') do agents[agent_id] = true end
  for agent_id in pairs(agents) do
    local place = agent_id and call('HGET', prefix .. 'logs:' .. batch_name_of(job._id), agent_id)
    if place then erase_output(agent_id, place, job._id) end
  end
end

local function erase_output_of_batch(name)
  erase_from_ledger_files()
  for agent_id, place in pairs((read_hash(prefix .. 'logs:' .. name))) do
    erase_output(agent_id, place, name)
    if call('HINCRBY', prefix .. 'log_users', agent_id, -1) <= 0 then call('HDEL', prefix .. 'log_users', agent_id) end
  end
  call('UNLINK', prefix .. 'logs:' .. name)
end

local function count_log_users()
  call('UNLINK', prefix .. 'log_users')
  for _, name in ipairs(call('ZRANGE', prefix .. 'batches', 0, -1)) do
    for _, agent_id in ipairs(call('HKEYS', prefix .. 'logs:' .. name)) do
      call('HINCRBY', prefix .. 'log_users', agent_id, 1)
    end
  end
end
