-- What a run's outcome means for its job, and for a node that may be at fault.

local SUSPECT_AFTER_FAILURES = 5

-- A node that has failed every job, while others have not, sends its next one elsewhere as a test.
local function is_suspect(agent, job)
  if agent.state == 'suspect' or agent.state == 'aside' then return true end
  if agent.proven or number(agent.failures) + 1 < SUSPECT_AFTER_FAILURES then return false end
  local batch, elsewhere = batch_of(job), false
  if number(batch.failed) - number(agent.failures) >= SUSPECT_AFTER_FAILURES / 2 then return false end
  for _, id in ipairs(call('ZRANGE', prefix .. 'leases', -20, -1)) do
    local other = load('agent', id)
    elsewhere = elsewhere or (other.host ~= agent.host and other.site == agent.site and other.offering and not other.failures)
  end
  if not elsewhere then return false end
  set(agent, 'state', 'suspect')
  set(agent, 'suspected', stamp(now))
  set(agent, 'reason', 'it failed its first ' .. SUSPECT_AFTER_FAILURES .. ' jobs; the last is being tried elsewhere')
  event('node suspected', agent.host, agent.reason)
  return true
end

local function acquit(agent)
  set(agent, 'state', 'working')
  set(agent, 'proven', 1)
  set(agent, 'reason', nil)
  signal('agent:' .. agent._id)
end

local function judge_suspect(job, succeeded)
  local suspect = load('agent', job.tests)
  set(job, 'tests', nil)
  if not suspect or suspect.state ~= 'suspect' then return end
  if not succeeded then return acquit(suspect) end
  set(suspect, 'state', 'aside')
  set(suspect, 'reason', 'it failed every job, and ' .. job._id .. ' then succeeded on ' .. job.host)
  add(load('block', suspect.block), 'aside', 1)
  call('HSET', prefix .. 'aside:' .. suspect.site, suspect.host, suspect.reason)
  call('EXPIRE', prefix .. 'aside:' .. suspect.site, AGENT_KEPT_SECONDS)
  event('node set aside', suspect.host, suspect.reason)
  signal('blocks')
end

local function succeed(job, ended_at)
  local batch = batch_of(job)
  add_seconds(batch, 'run_seconds', charge(job, ended_at))
  add(batch, 'runs', 1)
  move(job, 'done', {reason = job.reason and false, ended = stamp(ended_at)})
end

local function fail_or_retry(job, reason, retries, ended_at)
  charge(job, ended_at)
  add(job, 'failures', 1)
  if job.failures > retries then return fail(job, reason, ended_at) end
  remember_run(job, 'failed', ended_at)
  move(job, 'ready', {reason = 'trying again after: ' .. reason, solo = 1})
end

local function record_result(agent, job, result, ended_at)
  for _, field in ipairs({'exit_code', 'max_rss', 'stderr', 'log_last', 'value'}) do
    if result[field] or job[field] then set(job, field, result[field]) end
  end
  local outcome = result.outcome
  if outcome == 'done' or outcome == 'collect' then
    if job.tests then judge_suspect(job, true) end
    if not agent.proven then set(agent, 'proven', 1) end
    if agent.failures then set(agent, 'failures', nil) end
    if outcome == 'done' then return succeed(job, ended_at) end
    hand_to(job, 'collector:' .. job.site)
    set(job, 'ended', stamp(ended_at))
    signal('collect')
  elseif outcome == 'failed' and not job.tests and is_suspect(agent, job) then
    requeue(job, 'node', 'it failed on ' .. agent.host .. ', as every job has: ' .. result.reason, ended_at)
    set(job, 'tests', agent._id)
  elseif outcome == 'failed' then
    if job.tests then judge_suspect(job, false) end
    add(agent, 'failures', 1)
    fail_or_retry(job, result.reason, result.retries or 0, ended_at)
  elseif outcome == 'too_long' then
    charge(job, ended_at)
    fail(job, result.reason, ended_at)
  else
    if outcome == 'walltime' then add(job, 'cuts', 1) end
    requeue(job, outcome, result.reason, ended_at, result.shape)
  end
end
