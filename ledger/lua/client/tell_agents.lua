-- Leaves a message about each of the jobs for the agent that runs it. It returns how many of them are running.

local MESSAGE_SECONDS = 300

local receipt = prefix .. 'sealed:' .. request.token
local told = tonumber(call('GET', receipt))
if told then return cmsgpack.pack(told) end
told = 0
for _, id in ipairs(request.ids) do
  local job = load_job(id)
  local agent = job and job.state == JobState.RUNNING and load('agent', job.holder)
  if agent then
    local key = prefix .. 'messages:' .. agent._id
    add(agent, 'messages', 1)
    call('RPUSH', key, cmsgpack.pack({agent.messages, id, number(job.ticket), request.message}))
    call('EXPIRE', key, MESSAGE_SECONDS)
    signal('agent:' .. agent._id)
    told = told + 1
  end
end
call('SET', receipt, told, 'EX', RECEIPT_SECONDS)
return finish(told)
