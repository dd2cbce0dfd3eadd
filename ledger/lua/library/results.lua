-- These functions decide what a run's outcome means for its job, and for a node that may be at fault.

local SUSPECT_AFTER_FAILURES = 5

-- A node becomes suspect if all its jobs fail while other nodes' don't. Its failed job is then run elsewhere as a test.
local function becomes_suspect(agent, job)
  if shape_of(job.shape).once then return false end
  if agent.state == AgentState.SUSPECT or agent.state == AgentState.ASIDE then return true end
  if agent.proven or number(agent.failures) + 1 < SUSPECT_AFTER_FAILURES then return false end
  if number(batch_of(job).failed) - number(agent.failures) >= SUSPECT_AFTER_FAILURES / 2 then return false end
  local has_other_node = false
  for _, id in ipairs(call('ZRANGE', prefix .. 'leases', -20, -1)) do
    local other = load('agent', id)
    has_other_node = has_other_node
      or (other.host ~= agent.host and other.site == agent.site and other.offering and not other.failures)
  end
  if not has_other_node then return false end
  set(agent, 'state', AgentState.SUSPECT)
  set(agent, 'suspected', now_stamp)
  set_reason(agent, 'reason', new_reason(Why.NODE_SUSPECT, {count = SUSPECT_AFTER_FAILURES}))
  event('node suspected', agent.host, agent.reason)
  return true
end

local function clear_suspicion(agent)
  set(agent, 'state', AgentState.WORKING)
  set(agent, 'proven', 1)
  set_reason(agent, 'reason', nil)
  signal('agent:' .. agent._id)
end

-- Until a job has succeeded on an agent, its failures may be the node's fault.
local function note_failure(agent, job)
  add(agent, 'failures', 1)
  if not (agent.proven or shape_of(job.shape).once) and agent.failures <= 2 * SUSPECT_AFTER_FAILURES then
    set(agent, 'failed', (agent.failed or '') .. number(job.life) .. ' ' .. job._id .. '\n')
  end
end

local function undo_failures(agent)
  for generation, id in (agent.failed or ''):gmatch('(%d+) ([^\n]*)') do
    local job = unchanged_job({id = id, generation = tonumber(generation)})
    if job and job.state == JobState.FAILED then
      local batch = batch_of(job)
      reset(job)
      follow_parents(job)
      event('job requeued', id, agent.reason)
      if batch.paused and not (is_paused_by_user(batch) or has_failed_too_often(batch)) then
        set_reason(batch, 'paused', nil)
      end
    elseif job and not FINAL[job.state] and number(job.failures) > 0 then
      add(job, 'failures', -1)
    end
  end
  set(agent, 'failed', nil)
end

local function conclude_node_test(job, succeeded)
  local suspect = load('agent', job.tests)
  set(job, 'tests', nil)
  if not suspect or suspect.state ~= AgentState.SUSPECT then return end
  if not succeeded then return clear_suspicion(suspect) end
  set(suspect, 'state', AgentState.ASIDE)
  set_reason(suspect, 'reason', new_reason(Why.NODE_ASIDE, {job = job._id, host = job.host}))
  add(load('block', suspect.block), 'aside', 1)
  call('HSET', prefix .. 'aside:' .. suspect.site, suspect.host, suspect.reason)
  call('EXPIRE', prefix .. 'aside:' .. suspect.site, AGENT_KEPT_SECONDS)
  event('node set aside', suspect.host, suspect.reason)
  undo_failures(suspect)
  signal('blocks')
end

local function succeed(job, ended_at)
  local batch = batch_of(job)
  local seconds = charge(job, ended_at)
  note_run(group_of(job), job.stage, seconds)
  add_seconds(batch, 'run_seconds', seconds)
  add(batch, 'runs', 1)
  move(job, JobState.DONE, {reason = job.reason and false, ended = stamp(ended_at)})
end

local function fail_or_retry(job, reason, retries, ended_at)
  charge(job, ended_at)
  add(job, 'failures', 1)
  if job.failures > retries then return fail(job, reason, ended_at) end
  add_to_history(job, RunOutcome.FAILED, ended_at)
  -- A batch that halts at failures must soon learn whether this is one.
  local to_front = batch_of(job).max_fails ~= nil
  move(job, JobState.READY, {reason = new_reason(Why.RETRYING, {failure = reason}), solo = 1}, to_front)
end

local RESULT_FIELDS = {'exit_code', 'max_rss', 'cpu_time', 'stderr', 'log_last', 'value', 'result', 'record', 'printed'}

local function record_result(agent, job, result, ended_at)
  for _, field in ipairs(RESULT_FIELDS) do
    if result[field] or (job[field] and field ~= 'record') then set(job, field, result[field]) end
  end
  if result.progress or (result.result and job.progress) then set(job, 'progress', result.progress) end
  local outcome = result.outcome
  if outcome == RunOutcome.DONE or outcome == RunOutcome.STAGE_OUT then
    if job.tests then conclude_node_test(job, true) end
    if not agent.proven then set(agent, 'proven', 1) end
    if agent.failures then set_all(agent, {failures = false, failed = false}) end
    if outcome == RunOutcome.DONE then return succeed(job, ended_at) end
    hand_over(job, stage_out_holder(job.site))
    set(job, 'ended', stamp(ended_at))
    signal('collect')
  elseif outcome == RunOutcome.FAILED and not job.tests and becomes_suspect(agent, job) then
    local reason = new_reason(Why.FAILED_ON_SUSPECT, {host = agent.host, failure = result.reason})
    requeue(job, RunOutcome.BAD_NODE, reason, ended_at)
    set(job, 'tests', agent._id)
  elseif outcome == RunOutcome.FAILED then
    if job.tests then conclude_node_test(job, false) end
    note_failure(agent, job)
    fail_or_retry(job, result.reason, result.retries or 0, ended_at)
  elseif outcome == RunOutcome.TOO_LONG then
    charge(job, ended_at)
    fail(job, result.reason, ended_at)
  else
    if outcome == RunOutcome.WALLTIME then
      add(job, 'cuts', 1)
      -- Jobs of its stage take longer than this.
      local group, field = group_of(job), of_stage(job.stage, 'cut_ms')
      set(group, field, math.max(number(group[field]), math.ceil((ended_at - job.started) * 1000)))
    end
    if result.override then set(job, 'override', result.override) end
    requeue(job, outcome, result.reason, ended_at, result.shape)
  end
end
