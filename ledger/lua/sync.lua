-- An agent's one call: it renews the lease, reports starts and results, gives jobs back, and claims more.

local SUSPECT_SECONDS = 300

-- The agent's times are on its own monotonic clock, so a wrong wall clock on a node changes nothing.
local function ledger_time(agent_time) return now - (request.sent - agent_time) end

local function join_block(agent, hello)
  local block = load('block', agent.block)
  if hello.manual and (not block or block.state == 'ended') then
    if block then call('LREM', prefix .. 'blocks', -1, block._id) end
    block = block or blank('block', agent.block)
    local fields = {site = agent.site, manual = 1, state = 'running', reason = 'started by hand', ended = false,
      lrm_id = hello.lrm_id or false, walltime = hello.walltime or false, submitted = block.submitted or stamp(now),
      cores_per_node = agent.cores, gpus_per_node = agent.gpus}
    for field, value in pairs(fields) do set(block, field, value or nil) end
    list_block(block)
  end
  if not block then return end
  add(block, 'agents', 1)
  add(block, 'joined', 1)
  if agent.heartbeat and number(block.unheard) > 0 then add(block, 'unheard', -1) end
  if block.manual then set(block, 'nodes', math.max(number(block.nodes), block.agents)) end
  if block.state == 'submitting' or block.state == 'queued' then
    set(block, 'state', 'running')
    set(block, 'lrm_reason', nil)
  end
  if block.joined == 1 then
    set(block, 'started', stamp(ledger_time(hello.block_started)))
    set(block, 'idle_since', stamp(now))
  end
  call('SADD', prefix .. 'crew:' .. agent.block, agent._id)
  signal('blocks')
end

local function join(agent, hello)
  for _, field in ipairs({'site', 'block', 'host', 'pid', 'cores', 'gpus', 'memory', 'log', 'version', 'lease'}) do
    set(agent, field, hello[field])
  end
  set(agent, 'state', 'working')
  set(agent, 'reason', nil)
  set(agent, 'started', agent.started or stamp(now))
  set(agent, 'ends', hello.deadline and stamp(ledger_time(hello.deadline)))
  set(site_record(agent.site), 'node_memory', hello.memory)
  call('PERSIST', agent._key)
  join_block(agent, hello)
  event('agent joined', agent._id, agent.block)
end

local function orders_for(agent)
  local block = load('block', agent.block)
  if not block or block.state == 'ending' or block.state == 'ended' then return 'leave' end
  if agent.state == 'suspect' and now - agent.suspected > SUSPECT_SECONDS then acquit(agent) end
  if block.state == 'draining' then return 'drain' end
  return agent.state == 'working' and 'work' or 'pause'
end

local logged = {}
local function start(agent, job, at, log_from)
  local batch = batch_of(job)
  if not logged[batch] then
    logged[batch] = call('HSETNX', prefix .. 'logs:' .. batch._id, agent._id, agent.site .. ' ' .. agent.log)
  end
  move(job, 'running', {agent = agent._id, block = agent.block, host = agent.host, run = job.ticket, started = stamp(at),
    attempts = number(job.attempts) + 1, log_from = log_from, log_last = false, lost = false,
    exit_code = job.exit_code and false})
end

-- An agent that returns late keeps a job that nobody has claimed since.
local function adopt(agent, job)
  if job.lost == 'unexplained' then add(job, 'losses', -1) end
  add(job, 'requeues', -1)
  add(batch_of(job), 'requeues', -1)
  add(batch_of(job), 'requeues:lost', -1)
  local earlier, charged_until = job.history:match('^(.-)[^\n]* (%S+) lost\n$')
  hand_to(job, agent._id)
  move(job, 'running', {site = agent.site, ticket = job.run, lost = false, reason = false, history = earlier ~= '' and earlier})
  charge(job, number(charged_until), -1)
end

local function own(agent, id, ticket)
  local job = load_job(id)
  if not job then return nil end
  if job.lost and not job.holder and job.agent == agent._id and number(job.run) == ticket then adopt(agent, job) end
  return job.holder == agent._id and number(job.ticket) == ticket and job or nil
end

local function gather_peers(agent, job)
  local wanted, key = shape_of(job.shape).nodes - 1, prefix .. 'idle:' .. agent.block
  if wanted == 0 then return true end
  call('SREM', key, agent._id)
  if call('SCARD', key) < wanted then return false end
  local peers, hosts = call('SPOP', key, wanted), {agent.host}
  for _, id in ipairs(peers) do
    local peer = load('agent', id)
    set(peer, 'lent', job._id)
    signal('agent:' .. id)
    hosts[#hosts + 1] = peer.host
  end
  set(job, 'peers', table.concat(peers, ' '))
  set(job, 'hosts', table.concat(hosts, ' '))
  return true
end

local function claim(agent, orders, id, ticket, starts_now)
  local job = load_job(id)
  if not job or number(job.ticket) ~= ticket then return nil end
  if job.holder ~= agent._id then
    if job.holder or job.state ~= 'queued' then return nil end
    local batch = batch_of(job)
    if orders ~= 'work' or agent.lent or batch.paused or batch.cancelling then return give_back(job) end
    hand_to(job, agent._id)
    if not gather_peers(agent, job) then return give_back(job) end
    if starts_now then start(agent, job, now, request.log_size) end
  end
  local attempt = number(job.attempts) + (job.state == 'running' and 0 or 1)
  local rare = (job.override or job.peers or job.cuts or job.files)
    and {override = job.override, hosts = job.peers and job.hosts, cuts = job.cuts, files = job.files}
  return {id, ticket, job.spec, job.context, attempt, rare}
end

-- Both ways: what the agent runs without owning is stopped, and what it owns without knowing goes back.
local function reconcile(agent)
  local known, stale = {}, {}
  for _, pair in ipairs(request.jobs) do
    if own(agent, pair[1], pair[2]) then known[pair[1]] = true else stale[#stale + 1] = pair end
  end
  for _, pair in ipairs(request.claims) do known[pair[1]] = true end
  for _, id in ipairs(call('SMEMBERS', prefix .. 'held:' .. agent._id)) do
    if not known[id] then take_back(load_job(id), 'its agent did not have it', false) end
  end
  return stale
end

local function total(state) return number(call('HGET', prefix .. 'counts', state)) + (counts[state] or 0) end

-- While no other job waits anywhere, children take their parents' room at once: a queue would only delay them.
local function pass_on(agent)
  do_chores()
  if #unblocked == 0 or total('ready') + total('queued') > #unblocked then return nil end
  local room, passed = {}, {}
  for _, shape in ipairs(request.freed) do room[shape] = (room[shape] or 0) + 1 end
  for _, job in ipairs(unblocked) do
    room[job.shape] = (room[job.shape] or 0) - 1
    if room[job.shape] < 0 or job.state ~= 'ready' or batch_of(job).paused then return nil end
  end
  for i, job in ipairs(unblocked) do
    move(job, 'queued', {site = agent.site, ticket = next_serial('ticket')})
    passed[i] = {job.shape, claim(agent, 'work', job._id, job.ticket, false)}
  end
  return passed
end

local function view_lanes(agent)
  local lanes, block_size = {}, call('SCARD', prefix .. 'crew:' .. agent.block)
  for _, shape in ipairs(call('SMEMBERS', prefix .. 'lanes:' .. agent.site)) do
    local backlog, nodes = call('ZCARD', prefix .. 'lane:' .. agent.site .. '|' .. shape), shape_of(shape).nodes
    if nodes <= block_size then
      -- As many agents keep room free as the waiting jobs can use, and no more.
      local others = backlog > 0 and call('SCARD', holders_key(agent, shape)) - (agent.holding == shape and 1 or 0) or 0
      local wanted = nodes == 1 and backlog or nodes * math.min(backlog, math.floor(block_size / nodes))
      local open = nodes == 1 or call('SCARD', prefix .. 'idle:' .. agent.block) >= nodes
      lanes[#lanes + 1] = {shape, backlog, others < wanted, open}
    end
  end
  return lanes
end

local agent = load('agent', request.agent) or blank('agent', request.agent)
if request.serial < number(agent.serial) or agent.state == 'left' then return cmsgpack.pack({orders = 'leave'}) end
local returning = agent.state == 'lost'
if not agent.state or returning then join(agent, request.hello) end
set(agent, 'serial', request.serial)
set(agent, 'heartbeat', stamp(now))
call('ZADD', prefix .. 'leases', stamp(now + agent.lease), agent._id)

for _, report in ipairs(request.starts) do
  local job = own(agent, report[1], report[2])
  if job and job.state == 'queued' then start(agent, job, ledger_time(report[3]), report[4]) end
end
for _, result in ipairs(request.results) do
  local job = own(agent, result.id, result.ticket)
  if job then
    if job.state == 'queued' then start(agent, job, ledger_time(result.started), result.log_from) end
    set(job, 'started', stamp(ledger_time(result.started)))
    record_result(agent, job, result, ledger_time(result.ended))
  end
end
for _, pair in ipairs(request.returns) do
  local job = own(agent, pair[1], pair[2])
  if job then
    if job.state == 'running' then add(job, 'attempts', -1) end
    give_back(job)
  end
end

local reply = {orders = orders_for(agent), grants = {}, stale = request.jobs and reconcile(agent), returning = returning}
for _, wish in ipairs(request.claims) do
  reply.grants[#reply.grants + 1] = claim(agent, reply.orders, wish[1], wish[2], wish[3])
end
if request.leaving then
  dismiss(agent, 'left', request.leaving, false)
  return finish(reply)
end

local available = reply.orders == 'work' and not request.closing
reply.passed = available and not agent.lent and #request.freed > 0 and pass_on(agent) or nil
local idle = available and not agent.lent and call('EXISTS', prefix .. 'held:' .. agent._id) == 0
offer(agent, available)
call(idle and 'SADD' or 'SREM', prefix .. 'idle:' .. agent.block, agent._id)
hold_room(agent, request.reserving)
if agent.lent and reply.orders == 'work' then reply.orders = 'pause' end
reply.lent = agent.lent
reply.lanes = view_lanes(agent)
reply.scheduled = number(call('HGET', prefix .. 'scheduler', 'until')) > now
-- A result frees room, for which jobs may move between sites. A claim matters only if a lane can be refilled.
if #request.results > 0 and call('SCARD', prefix .. 'groups') > 0 then signal('scheduler') end
if #request.claims > 0 and number(call('HGET', prefix .. 'counts', 'ready')) > 0 then signal('scheduler') end
if reply.passed and #reply.passed == #request.results + #request.returns then signals.scheduler = nil end
return finish(reply)
