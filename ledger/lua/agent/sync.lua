-- This is an agent's regular call. It renews the lease, reports starts and results, gives jobs back, and claims more.
-- Claims, starts and grants are arrays for speed, because there is one for each job and Redis must unpack them all.

local SUSPECT_SECONDS, WHOLE_NODES_SECONDS = 300, 7 * 86400

-- The agent's times are on its own monotonic clock, so a wrong wall clock on a node changes nothing.
local function ledger_time(agent_time) return now - (request.sent - agent_time) end

local function open_manual_block(agent, hello)
  local block = load('block', agent.block) or blank('block', agent.block)
  set_all(block, {site = agent.site, manual = 1, lrm_id = hello.lrm_id or false, walltime = hello.walltime or false,
    submitted = block.submitted or now_stamp, cores_per_node = agent.cores, gpus_per_node = agent.gpus})
  set_reason(block, 'reason', new_reason(Why.STARTED_BY_HAND))
  move_block(block, BlockState.RUNNING)
  return block
end

-- The batch system may have granted less than the block asked for. The first agent says how much.
local function note_grant(block, hello)
  -- It has granted whole nodes where parts were asked for, and charges for them. So it is asked for no more parts.
  if hello.asked_part and not hello.part then
    set_all(block, {share = false, cores_per_node = hello.cores, gpus_per_node = hello.gpus})
    set(site_record(block.site), 'whole_nodes_until', math.floor(now + WHOLE_NODES_SECONDS))
  end
  if block.fewest_nodes and hello.nodes then set(block, 'nodes', math.min(hello.nodes, number(block.nodes))) end
  if block.shortest and hello.walltime then set(block, 'walltime', hello.walltime) end
  local site, waits = site_record(block.site), {string.format('%.1f', now - block.submitted)}
  for wait in (site.waits or ''):gmatch('%S+') do
    if #waits < Constant.WAITS_KEPT then waits[#waits + 1] = wait end
  end
  set(site, 'waits', table.concat(waits, ' '))
end

local function join_block(agent, hello)
  local block = load('block', agent.block)
  if hello.manual and (not block or block.state == BlockState.ENDED) then block = open_manual_block(agent, hello) end
  if not block then return end
  add(block, 'agents', 1)
  add(block, 'joined', 1)
  if agent.heartbeat and number(block.unheard) > 0 then add(block, 'unheard', -1) end
  if hello.first_node then set(block, 'first_agent', agent._id) end
  if block.manual then set(block, 'nodes', math.max(number(block.nodes), block.agents)) end
  if block.state == BlockState.SUBMITTING or block.state == BlockState.QUEUED then
    move_block(block, BlockState.RUNNING)
    set_reason(block, 'lrm_reason', nil)
  end
  if block.joined == 1 and not block.given_back then
    set(block, 'started', stamp(ledger_time(hello.block_started)))
    set(block, 'joined_at', now_stamp)
    set(block, 'idle_since', now_stamp)
    if not block.manual then note_grant(block, hello) end
  end
  call('SADD', block_agents_key(agent.block), agent._id)
  signal('blocks')
end

local function join(agent, hello)
  for _, field in ipairs({'site', 'block', 'host', 'pid', 'log', 'version', 'lease', unpack(resource_fields(hello))}) do
    set(agent, field, hello[field])
  end
  set(agent, 'state', AgentState.WORKING)
  set_reason(agent, 'reason', nil)
  set(agent, 'started', agent.started or now_stamp)
  set(agent, 'ends', hello.deadline and stamp(ledger_time(hello.deadline)))
  if not hello.asked_part then set(site_record(agent.site), 'node_memory', hello.memory) end
  call('PERSIST', agent._key)
  join_block(agent, hello)
  event('agent joined', agent._id, agent.block)
end

local function instruction_for(agent)
  local block = load('block', agent.block)
  if not block or block.state == BlockState.ENDING or block.state == BlockState.ENDED then return Instruction.LEAVE end
  if agent.state == AgentState.SUSPECT and now - agent.suspected > SUSPECT_SECONDS then clear_suspicion(agent) end
  if block.state == BlockState.DRAINING or now < number(agent.returned_until) then return Instruction.DRAIN end
  return agent.state == AgentState.WORKING and Instruction.WORK or Instruction.PAUSE
end

-- Returns the fields of a run that starts.
local function new_run(agent, job, at, log_from)
  local batch = batch_of(job)
  if not batch._has_log then
    batch._has_log = call('HSETNX', prefix .. 'logs:' .. batch._id, agent._id, agent.site .. ' ' .. agent.log)
    if batch._has_log == 1 then call('HINCRBY', prefix .. 'log_users', agent._id, 1) end
  end
  local cores = number(agent.cores)
  if job.peers then
    for id in job.peers:gmatch('%S+') do cores = cores + load('agent', id).cores end
  end
  return {agent = agent._id, block = agent.block, host = agent.host, run = job.ticket,
    started = stamp(at), attempts = number(job.attempts) + 1, log_from = log_from, log_last = false,
    lost = false, exit_code = false, result = false, outdated = false, record = false,
    taken_cores = shape_of(job.shape).whole_nodes and cores or (job.taken_cores and false)}
end

local function start(agent, job, at, log_from) move(job, JobState.RUNNING, new_run(agent, job, at, log_from)) end

-- A prefetched job may start, and even end, before its agent hears that it is cancelled.
local function note_late_start(agent, id, ticket, at, log_from)
  local job = load_job(id)
  local is_being_cancelled = job and job.state == JobState.CANCELLED and job.stopping == agent._id
  if is_being_cancelled and number(job.ticket) == ticket and number(job.run) ~= ticket then
    set_all(job, new_run(agent, job, math.min(at, number(job.ended)), log_from))
  end
end

-- An agent that comes back late keeps a job that nobody has claimed since.
local function undo_requeue(agent, job)
  if job.lost == 'unexplained' then add(job, 'losses', -1) end
  add(job, 'requeues', -1)
  add(batch_of(job), 'requeues', -1)
  add(batch_of(job), 'requeues:' .. RunOutcome.LOST, -1)
  local earlier, last_run = job.history:match('^(.-)([^\n]*)\n$')
  local charged_until = last_run:match('^%S+ %S+ %S+ %S+ (%S+)')
  move(job, JobState.RUNNING, {holder = agent._id, site = agent.site, ticket = job.run, lost = false, reason = false,
    history = earlier ~= '' and earlier})
  charge(job, number(charged_until), -1)
end

local function owned_job(agent, id, ticket)
  local job = load_job(id)
  if not job then return nil end
  local was_its_own = job.lost and not job.holder and job.agent == agent._id and number(job.run) == ticket
  if was_its_own and not (FINAL[job.state] or is_limited(job)) then undo_requeue(agent, job) end
  return job.holder == agent._id and number(job.ticket) == ticket and job or nil
end

-- Returns how many nodes a job in the agent's block can have.
local function widest_job(agent)
  local block = load('block', agent.block)
  return block and block.renumbered and 1 or call('SCARD', block_agents_key(agent.block))
end

-- Returns whether the block has enough idle nodes for the job.
local function assign_peers(agent, job)
  local wanted, key = shape_of(job.shape).nodes - 1, prefix .. 'idle:' .. agent.block
  if wanted == 0 then return true end
  call('SREM', key, agent._id)
  if call('SCARD', key) < wanted or widest_job(agent) == 1 then return false end
  local peers, hosts, avoided = {}, {agent.host}, ',' .. (job.shape:match('avoid=(%S+)') or '') .. ','
  for _, id in ipairs(call('SMEMBERS', key)) do
    local host = load('agent', id).host
    local short_name = host:match('^[%d.]+$') or host:match('^[^.]*'):lower()
    if not avoided:find(',' .. short_name .. ',', 1, true) then peers[#peers + 1] = id end
    if #peers == wanted then break end
  end
  if #peers < wanted then return false end
  for _, id in ipairs(peers) do
    local peer = load('agent', id)
    call('SREM', key, id)
    set(peer, 'lent', job._id)
    signal('agent:' .. id)
    hosts[#hosts + 1] = peer.host
  end
  set(job, 'peers', table.concat(peers, ' '))
  set(job, 'hosts', table.concat(hosts, ' '))
  return true
end

local claimed_tickets = {}

-- Returns the time that an agent must have left to take from the queue, or false if its shape alone says that.
-- A trial block is there to start jobs that may be too long for it.
local function queue_time(agent, shape)
  local block = load('block', agent.block)
  if block and block.basis == 'trial' and now - agent.started < Constant.NEW_AGENT_SECONDS then return false end
  agent._times = agent._times or read_hash(prefix .. 'times:' .. agent.site)
  return tonumber(agent._times[shape]) or false
end

-- Returns the grant, or nil if the agent may not have the job.
local function claim(agent, instruction, id, ticket, starts_now)
  local job = load_job(id)
  if not job or number(job.ticket) ~= ticket then return nil end
  if job.holder ~= agent._id then
    if job.holder or job.state ~= JobState.QUEUED then return nil end
    local batch = batch_of(job)
    if instruction ~= Instruction.WORK or agent.lent or batch.paused or batch.cancelling then return give_back(job) end
    -- The limit may have been lowered since the job was queued.
    if batch.max_running and against_limit(batch) > number(batch.max_running) then return give_back(job) end
    -- Runs may have taken longer than the scheduler counted on.
    for _, kind in ipairs(has_budget(batch) and {'core', 'gpu'} or NO_CHANGES) do
      local cap, is_used = batch['max_' .. kind .. '_hours'], kind == 'core' or shape_of(job.shape).gpus
      if cap and is_used and number(batch[kind .. '_seconds']) >= cap * 3600 then return give_back(job) end
    end
    if ticket > (claimed_tickets[queue_of(job)] or 0) then claimed_tickets[queue_of(job)] = ticket end
    hand_over(job, agent._id)
    if not assign_peers(agent, job) then return give_back(job) end
    if starts_now then start(agent, job, now, request.log_size) end
  end
  local attempt = number(job.attempts) + (job.state == JobState.RUNNING and 0 or 1)
  local limited = is_limited(job) and true or nil
  local extras = (job.override or job.peers or job.cuts or job.files or job.queue or limited) and {limited = limited,
    override = job.override, hosts = job.peers and job.hosts, cuts = job.cuts, files = job.files,
    shape = job.queue and job.shape}
  return {id, ticket, job.spec, job.context, attempt, batch_of(job).serial, extras}
end

-- Returns the jobs that the agent reports but no longer owns. Jobs that it owns but doesn't report are taken back.
local function reconcile(agent)
  local known, revoked, stopping = {}, {}, {}
  for _, pair in ipairs(request.jobs) do
    local id, ticket = unpack(pair)
    if owned_job(agent, id, ticket) then
      known[id] = true
    else
      revoked[#revoked + 1], stopping[id] = pair, math.max(ticket, stopping[id] or 0)
    end
  end
  end_stops(agent._id, stopping)
  for _, pair in ipairs(request.claims) do known[pair[1]] = true end
  for _, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. agent._id)) do
    if not known[id] then take_back(load_job(id), new_reason(Why.NOT_ON_AGENT), false) end
  end
  return revoked
end

local function total(state) return number(call('HGET', prefix .. 'counts', state)) + (counts[state] or 0) end

-- While no other job waits anywhere, children are claimed for their parents' agent, as a queue would only delay them.
local function claim_children(agent)
  run_deferred_steps()
  if #unblocked == 0 or total(JobState.READY) + total(JobState.QUEUED) > #unblocked then return nil end
  local free, children = {}, {}
  for _, shape in ipairs(request.freed) do free[shape] = (free[shape] or 0) + 1 end
  for _, job in ipairs(unblocked) do
    free[job.shape] = (free[job.shape] or 0) - 1
    local batch = batch_of(job)
    if free[job.shape] < 0 or job.state ~= JobState.READY or batch.paused or is_limited(job) or has_budget(batch) then
      return nil
    end
  end
  for i, job in ipairs(unblocked) do
    move(job, JobState.QUEUED, {site = agent.site, ticket = next_serial('ticket'), queue = job.queue and false})
    children[i] = {queue = job.shape, grant = claim(agent, Instruction.WORK, job._id, job.ticket, false)}
  end
  return children
end

-- An agent may keep the places that it has under a limit, and fill them with the next jobs of the same group, as long
-- as no other job waits. The first jobs take the places that this call has freed, and the others wait for one.
-- Returns the grants, and how many of them have a place.
local function claim_successors(agent, example, wanted)
  local like, settings = load_job(example), call('HGET', prefix .. 'settings', 'digest') or ''
  -- A pool may have become smaller, so its places go back to the scheduler for a moment.
  if agent.settings and agent.settings ~= settings then set(agent, 'no_successors_until', stamp(now + 2)) end
  set(agent, 'settings', settings)
  local batch = like and batch_of(like)
  if not batch or batch.paused or batch.cancelling or batch.max_fails or batch.forgetting then return {}, 0 end
  if has_budget(batch) then return {}, 0 end
  local key = group_key(like.shape, like.stage)
  local group, jobs, free = load('group', batch._id .. '|' .. key), {}, 0
  if not group then return {}, 0 end
  local room = batch.max_running and batch.max_running - against_limit(batch) or math.huge
  local is_alone = total(JobState.READY) + total(JobState.QUEUED) <= number(group.ready) + number(batch.queued)
  if room < 0 or not is_alone or now < number(agent.no_successors_until) then return {}, 0 end
  for _, place in ipairs({JobState.QUEUED .. ':' .. agent.site, JobState.RUNNING .. ':' .. agent.site}) do
    local was = (group._was or {})[place]
    if was ~= nil then free = free + number(was) - number(group[place]) end
  end
  free = math.max(math.min(free, room, wanted), 0)
  -- The last jobs are left for whichever place comes free first.
  wanted = math.min(wanted, free + math.floor(math.max(number(group.ready) - free, 0) / 2))
  for _, id in ipairs(wanted > 0 and call('LPOP', prefix .. 'ready:' .. group._id, wanted) or {}) do
    local job = load('job', id)
    if job and job.state == JobState.READY and group_key(job.shape, job.stage) == key then
      jobs[#jobs + 1] = job
      move(job, JobState.QUEUED, {site = agent.site, ticket = next_serial('ticket'), queue = job.queue and false,
        uncounted = #jobs > free and 1})
    end
  end
  for i, job in ipairs(jobs) do jobs[i] = claim(agent, Instruction.WORK, job._id, job.ticket, false) end
  return jobs, math.min(free, #jobs)
end

local function view_queues(agent)
  local queues, block_size = {}, widest_job(agent)
  for _, shape in ipairs(call('SMEMBERS', site_queues_key(agent.site))) do
    local backlog, nodes = call('ZCARD', queue_key(agent.site, shape)), shape_of(shape).nodes
    if nodes <= block_size then
      -- Only as many agents may reserve resources as the waiting jobs can use.
      local reserving = backlog > 0 and call('SCARD', reservations_key(agent, shape)) or 0
      local others = reserving - (backlog > 0 and agent.holding == shape and 1 or 0)
      local wanted = nodes == 1 and backlog or nodes * math.min(backlog, math.floor(block_size / nodes))
      local open = nodes == 1 or call('SCARD', prefix .. 'idle:' .. agent.block) >= nodes
      queues[#queues + 1] = {queue = shape, backlog = backlog, may_reserve = others < wanted, open = open,
        time = queue_time(agent, shape) or nil, oldest_ticket = backlog > 0 and oldest_ticket(agent.site, shape) or 0}
    end
  end
  return queues
end

local function note_gone(agent, id, ticket, progress)
  local job = load_job(id)
  if not (job and job.stopping == agent._id and number(job.ticket) == ticket) then return end
  if progress and job.state == JobState.CANCELLED then set(job, 'progress', progress) end
  end_stop(job)
end

local function store_entries(name, serial, words)
  local batch = load('batch', name)
  if not batch or batch.serial ~= serial or batch.forgetting then return end
  for first = 1, #words, 2 * STEP do
    call('HSET', prefix .. 'entries:' .. name, unpack(words, first, math.min(first + 2 * STEP - 1, #words)))
  end
end

local function record_report(agent)
  for _, started in ipairs(request.starts) do
    local id, ticket, at, log_from = unpack(started)
    local job = owned_job(agent, id, ticket)
    if job and job.state == JobState.QUEUED then start(agent, job, ledger_time(at), log_from) end
    if not job then note_late_start(agent, id, ticket, ledger_time(at), log_from) end
  end
  for _, entries in ipairs(request.entries) do store_entries(unpack(entries)) end
  for _, opening in ipairs(request.openings) do
    local job = owned_job(agent, opening[1], opening[2])
    if job and job.state == JobState.RUNNING then set(job, 'record', opening[3]) end
  end
  for _, reported in ipairs(request.progress) do
    local job = owned_job(agent, reported[1], reported[2])
    if job and job.state == JobState.RUNNING then
      set(job, 'progress', reported[3])
      -- The reports that are kept for its curves get further apart, so that a week's run has about 400.
      local ran = now - number(job.started)
      if #reported[3] <= 2000 and ran > number(job.reported) * 1.025 then
        call('RPUSH', prefix .. 'reports:' .. job._id, stamp(ran) .. ' ' .. reported[3])
        set(job, 'reported', stamp(ran))
      end
    end
  end
  for _, result in ipairs(request.results) do
    local job = owned_job(agent, result.id, result.ticket)
    if job then
      if job.state == JobState.QUEUED then
        start(agent, job, ledger_time(result.started), result.log_from)
      else
        local started = stamp(ledger_time(result.started))
        if not job.uncounted then
          note_running(group_of(job), job.stage, job.started, -1)
          note_running(group_of(job), job.stage, started, 1)
        end
        set(job, 'started', started)
      end
      record_result(agent, job, result, ledger_time(result.ended))
    else
      note_late_start(agent, result.id, result.ticket, ledger_time(result.started), result.log_from)
      note_gone(agent, result.id, result.ticket, result.progress)
    end
  end
  for _, pair in ipairs(request.vacated) do
    local job = owned_job(agent, pair[1], pair[2])
    -- A run counts against a budget as running until its result is charged.
    if job and job.state == JobState.RUNNING and not job.uncounted and not has_budget(batch_of(job)) then
      count(job, -1)
      set(job, 'uncounted', 1)
      count(job, 1)
      signal('scheduler')
    end
  end
  for _, pair in ipairs(request.returns) do
    local job = owned_job(agent, pair[1], pair[2])
    if job then
      if job.state == JobState.RUNNING then add(job, 'attempts', -1) end
      give_back(job)
    else
      note_gone(agent, pair[1], pair[2])
    end
  end
end

-- A job of several nodes may have ended only because it lost one, so its result waits until they have all been heard.
-- Returns the jobs for which nothing is left to wait for.
local function confirm_peers(agent)
  local confirmed = {}
  for _, asked in ipairs(request.to_confirm or {}) do
    local id, ticket, since = unpack(asked)
    local job, heard = owned_job(agent, id, ticket), true
    for peer in (job and job.peers or ''):gmatch('%S+') do
      if number(load('agent', peer).heartbeat) < ledger_time(since) then
        heard = false
        signal('agent:' .. peer)
      end
    end
    if heard then confirmed[#confirmed + 1] = {id, ticket} end
  end
  return confirmed
end

-- A message stays until the agent has said that it has read it, because an answer may be lost.
local function unread_messages(agent)
  local key, unread = prefix .. 'messages:' .. agent._id, {}
  for _, stored in ipairs(call('LRANGE', key, 0, -1)) do
    local message = cmsgpack.unpack(stored)
    if message[1] > request.messages_read then unread[#unread + 1] = message else call('LPOP', key) end
  end
  return unread
end

local agent = load('agent', request.agent) or blank('agent', request.agent)
if request.serial < number(agent.serial) or agent.state == AgentState.LEFT then
  return cmsgpack.pack({instruction = Instruction.LEAVE})
end
local returning = agent.state == AgentState.LOST
if not agent.state or returning then join(agent, request.hello) end
set(agent, 'serial', request.serial)
set(agent, 'heartbeat', now_stamp)
call('ZADD', prefix .. 'leases', stamp(now + agent.lease), agent._id)
record_report(agent)

local reply = {instruction = instruction_for(agent), grants = {}, returning = returning}
reply.revoked = request.jobs and reconcile(agent)
reply.confirmed = confirm_peers(agent)
reply.messages = number(agent.messages) > request.messages_read and unread_messages(agent) or nil
for _, wanted in ipairs(request.claims) do
  -- The agent's view may be older than the jobs that are now in the queue.
  local job = load_job(wanted[1])
  local is_too_late = job and (queue_time(agent, queue_of(job)) or 0) > request.time_left
  reply.grants[#reply.grants + 1] = claim(agent, is_too_late and Instruction.DRAIN or reply.instruction, unpack(wanted))
end
for shape, ticket in pairs(claimed_tickets) do call('HSET', claimed_key(agent.site), shape, ticket) end
if request.leaving then
  remove_agent(agent, AgentState.LEFT, request.leaving, false)
  return finish(reply)
end

local available = reply.instruction == Instruction.WORK and not request.closing
reply.children = available and not agent.lent and #request.freed > 0 and claim_children(agent) or nil
reply.successors = {}
for i, asked in ipairs(available and not (agent.lent or returning) and request.successors or {}) do
  reply.successors[i] = {claim_successors(agent, unpack(asked))}
end
local has_no_job = not agent.lent and call('EXISTS', prefix .. 'held:' .. agent._id) == 0
  and call('EXISTS', prefix .. 'stopping:' .. agent._id) == 0
local idle = available and has_no_job
set(agent, 'idle_since', has_no_job and (#request.results == 0 and agent.idle_since or now_stamp) or nil)
set_offering(agent, available)
call(idle and 'SADD' or 'SREM', prefix .. 'idle:' .. agent.block, agent._id)
reserve_for(agent, request.reserving)
if agent.lent and reply.instruction == Instruction.WORK then reply.instruction = Instruction.PAUSE end
reply.queues = view_queues(agent)
reply.scheduled = number(call('HGET', prefix .. 'scheduler', 'until')) > now
-- Wake the scheduler if freed resources could run another site's jobs, or if a queue can be refilled after a claim.
if #request.results > #(reply.children or {}) and call('SCARD', prefix .. 'groups') > 0 then signal('scheduler') end
if #request.claims > 0 and total(JobState.READY) > 0 then signal('scheduler') end
return finish(reply)
