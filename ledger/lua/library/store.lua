-- Every script starts with this. It reads the request and the clock, and caches records so that each is read once and
-- written once. ledger/store/scripts.py joins the files, and replaces names such as JobState.READY by their values.
--
-- Every key starts with "NAMESPACE:". A group is "BATCH|SHAPE", and then "|HEIGHT" if other jobs wait for its jobs.
-- A work queue is "SITE|SHAPE".
-- Some keys keep an older name, because stored state must stay readable.
--
--   job:ID, batch:NAME, site:NAME, block:ID, agent:ID   Hashes, which docs/reference/formats.md describes.
--   events               A capped stream, which is documented there too.
--   counts               A hash from each state to its number of jobs.
--   batches              A sorted set of the batches' names, by creation.
--   members:BATCH        A list of the jobs' names, in the order submitted. A forgotten job leaves an empty entry.
--   contexts:BATCH       A hash from a digest to the folder and environment of a submission, or what calls share.
--   pieces               A hash from a digest to some variables of a large environment. `pieces:BATCH` has the digests
--                        that a batch uses, and `piece_users` counts those batches.
--   logs:BATCH           A hash from an agent to the place of its log.
--   log_users            A hash from an agent to the number of batches that have output in its log.
--   erasures:AGENT       A set of "TICKET OWNER" for forgotten output that is still in the agent's log.
--   spare_logs           A hash from an agent to the place of its log, if that has erasures or no user.
--   backups              A sorted set of the running backups, by the end of their lease. They keep all output.
--   usage:BATCH          A hash from "BLOCK RESOURCE" to the resource-seconds that the batch used in that block.
--   ended:BATCH          A stream of "GENERATION MARK ID" lines. The mark "." means done with no output.
--   forgotten:BATCH      A hash from a forgotten job's id to the next generation of that id, and its last state.
--   forgetting:BATCH     The same, while the whole batch is being forgotten.
--   orphans:BATCH        A set of the forgotten jobs of other batches that its jobs run after.
--   scripts:BATCH        A hash from the key of each of its batch scripts to the id that `scripts` has it under.
--   failed:BATCH         A set of the ids of the failed jobs.
--   gate:@ID             A barrier, which is a hidden job that waits for a batch, or for the jobs that match a glob.
--   gates:BATCH          A list of the batch's barriers.
--   barriers:BATCH       A set of the barriers that wait for this batch's jobs.
--   batch_globs          A set of the globs of batches' names that barriers wait for, in place of a BATCH.
--   children:ID          A list of "TAG ID" for each job that runs after this one, or "TAG* ID" whatever the outcome.
--                        With "TAG! ID", it runs only if this one does not succeed.
--   awaiting             A sorted set of the jobs that wait for a time or for another's start, by when to look again.
--   messages:AGENT       A list of what users want of its running jobs, such as a signal, until it has read that.
--   unlinked             A set of the batches of format 1, which lack the links to parents that were done by then.
--   hooks                A list of the commands of `--on-end` and `--on-stall` that are due.
--   stalls               A sorted set of the batches that run nothing, by when their `--on-stall` is due.
--   groups, group:GROUP  A set of the groups that have unfinished jobs, and a hash of each one's counters.
--   stages:BATCH         A hash from "name:ID" to a job's `stage`, and from that to the JSON of model/stage.py.
--   kinds                A hash from "PROGRAM|SHAPE" to the number, mean, longest and latest batch of its runs.
--   ready:GROUP          A list of ids. An entry counts only while its job is still ready in that group.
--   lanes:SITE           A set of the shapes that have a work queue.
--   lane:QUEUE           A sorted set of the ids in a work queue, by ticket.
--   claimed:SITE         A hash from a shape to the ticket that was last claimed from its work queue.
--   times:SITE           A hash from a shape to the time that an agent must have left to take from its work queue.
--   holders:QUEUE        A set of the agents that reserve resources for that queue.
--   leases               A sorted set of agents, by the end of their lease.
--   held:HOLDER          A set of the ids that an agent has claimed, or whose outputs are being copied back.
--   entries:BATCH        A hash from the tokens of its runs' records to their entries.
--   runs:BATCH           A hash from "ATTEMPT ID" to the JSON of those fields of a run that its job no longer has.
--   reports:ID           A list of "SECONDS JSON" with some of the progress that the job's present run has reported.
--   stopping:HOLDER      A set of the ids whose runs it has been told to stop.
--   stopping             A hash from "BATCH|SHAPE" to the number of such runs that count against a limit.
--   crew:BLOCK           A set of the block's agents.
--   idle:BLOCK           A set of those that have no job.
--   blocks, blocks:SITE  A list of all blocks, and a set of a site's blocks that have not ended.
--   old_blocks           A list of JSON, with the usage of each block that `blocks` has dropped.
--   chores               A list of deferred steps.
--   staging:TOKEN        A list of the chunks of a submission.
--   sealed:TOKEN         How many jobs the edits of a sealed submission have changed.
--   submitting:BATCH     The token of the submission that holds the batch's lock.
--   locked               A hash from a batch to the token that last took its lock.
--   watching             A set of "BATCH TOKEN WANTED" for each submission that is making a barrier for another batch.
--   dependents:BATCH     A set of "BATCH TOKEN" for each submission whose jobs run after this batch's.
--   attached             It exists for a while after a tool has polled. Clients listen on this channel too.
--   replies              A list of ended jobs whose publisher wants the result.
--   aside:SITE           A hash from a host to why it takes no jobs.
--   scheduler, settings, all_sites, serials, timeline, wish, client   See leader.py and editor.py.
--
-- These fields of the hashes are internal:
--
--   job.life             Its generation, which rises each time that it is retried after it has ended.
--   job.stage            The number of its stage, and then "@HEIGHT". bulk.lua says when these are left out.
--   job.run              The ticket of its latest run.
--   job.holder           The agent that has claimed it, or "collector:SITE" while its outputs are copied back.
--   job.pending, blocked How many of its parents are not yet done, and how many ended without success.
--   job.links            The tag of its entries in `children:`. In format 1, that is the serial of its batch.
--   job.outdated         Its latest run no longer counts, so that run's output is shown only on request.
--   job.stopping         The holder whose run of it may still have processes. `stopping_in` is its field in `stopping`.
--   job.record           The tokens of what its latest run read and wrote. See provenance/record.py.
--   job.reported         How long it had run at the last entry of `reports:`.
--   job.next_shape       The shape that it takes when it next waits.
--   job.lingers          It has ended while it was stopping, so its children still wait.
--   job.lingering        How many of the parents that must succeed for it linger.
--   job.outgrown         A batch or a glob that it runs after has got more jobs since it started.
--   job.held, awaits     It waits for its user, or for a time or another's start. Its batch counts such jobs.
--   job.uncounted        It has no place under its limit: it waits on its agent for one, or has ended and left it.
--   job.printed          It is a Python call that has written to stdout or stderr.
--   job.script_run       This run of a durable batch's script has made the call again. The batch has the latest run.
--   job.holds            It waits until its children have been told that it runs again.
--   job.queue            The work queue that it was last put in, if that is not named after its own shape.
--   job.lost, losses     Whether its lost agent may still come back for it, and how many agents died running it.
--   job.solo             Whether it has been put back before, and so gets a work message of its own.
--   job.cuts             How often a walltime has interrupted it.
--   job.tests            The suspect agent on which it failed. The job is run elsewhere to test that agent's node.
--   job.peers, hosts     The other agents, and all the hosts, of a multi-node run.
--   job.taken_cores      All the cores of its nodes, if its latest run had whole nodes.
--   batch.excused        The failures that no longer count towards max_fails, because the user has resumed it.
--   batch.replies        Some of its jobs have a publisher who wants the result.
--   batch.has_children   Other jobs run after some of its jobs.
--   batch.tag            The tag for the links of its latest submission.
--   batch.announced      The state for which the command of `--on-end` was last run.
--   batch.finished       All its jobs have ended. When it gets more to run, the time between counts as a rest.
--   batch.rested, rests  The seconds of all its rests, and "FROM TO" lines for the latest.
--   batch.stalling       It has `--on-stall` and work, and runs nothing. `stall_seconds` is how long that may last.
--   batch.edits          When jobs last changed in ways that `ended:` doesn't show.
--   gate.target          JSON of the batch and the glob that it waits for, and of how many members it has looked at.
--   gate.behind          Some of its children are `outgrown`.
--   gate.unmatched       Its glob, while that has matched no job. Meanwhile it waits for the batch's other jobs.
--   agent.failed         "GENERATION ID" lines of the jobs that it failed before any succeeded.
--   agent.lent           The multi-node job of another agent that uses this agent's node.
--   agent.messages       How many messages have been left for it.
--   agent.idle_since     When its last job ended, while it has none.
--   agent.returned_until It takes no jobs until then, because its node is being given back.
--   agent.holding        The shape that it reserves resources for.
--   site.limits          The batch system's limits that its blocks have met. `limits_with` is a digest of its settings.
--   site.longest_time    The most time that a job can get in a new block. See config/jobs/safe_time.py.
--   site.out_of_hours    It has no block, and `max_node_hours` covers none for the jobs that wait.
--   site.waits           How long its latest blocks took from their submission to their first agent, newest first.
--   block.account        The account that it was submitted with. It is empty for the user's default.
--   block.basis          It was asked for jobs of unknown length. See `Basis` in scheduler/planning/model.py.
--   block.share          How much of a node it has, if that is less than all.
--   block.fewest_nodes   With `shortest`, the least that the batch system may grant.
--   block.given_back     How many nodes it has given back. `given_back_seconds` is how long it held them, in all.
--   block.joined_at      When its first agent joined.
--   block.first_agent    The agent of its first node, which runs the block's script and so can't be given back.
--   block.renumbered     Its batch system may have given its nodes new numbers, so no job may span them.
--   block.keeps_nodes_until  The batch system has refused to take nodes back, and is not asked again until then.
--   block.last_pause     How long that pause was, until it takes one again.
--   block.farewell       Why its last agent left.
--   block.unheard        How many of its agents lost their lease, and may still come back.

local prefix = ARGV[1] .. ':'
local request = cmsgpack.unpack(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- Additions to an index, and removals from it, are gathered so that many jobs share one command.
local gathered = {}

local function send_gathered(key)
  local words = gathered[key]
  gathered[key] = nil
  redis.call(unpack(words))
end

local function send_all_gathered()
  for key in pairs(gathered) do send_gathered(key) end
end

local function call(command, key, ...)
  if gathered[key] then send_gathered(key) end
  return redis.call(command, key, ...)
end

-- The command takes effect before the next call on its key, or when the script finishes.
local function gather(command, key, first, second)
  local MOST_GATHERED = 2000
  local words = gathered[key]
  if words and (words[1] ~= command or #words > MOST_GATHERED) then send_gathered(key) end
  words = gathered[key] or {command, key}
  gathered[key] = words
  words[#words + 1] = first
  words[#words + 1] = second
end

local DEFERRED_STEPS, BARRIER = prefix .. 'chores', 'gate'
local function queue_key(site, shape) return prefix .. 'lane:' .. site .. '|' .. shape end
local function site_queues_key(site) return prefix .. 'lanes:' .. site end
local function claimed_key(site) return prefix .. 'claimed:' .. site end
local function block_agents_key(block) return prefix .. 'crew:' .. block end
local function barriers_key(batch) return prefix .. 'gates:' .. batch end
local function members_key(batch) return prefix .. 'members:' .. batch end
local function children_key(id) return prefix .. 'children:' .. id end
local function stage_out_holder(site) return 'collector:' .. site end

local function stamp(seconds) return string.format('%.3f', seconds) end
local now_stamp = stamp(now)
local function number(text) return tonumber(text) or 0 end

-- Returns 0 for an empty queue.
local function oldest_ticket(site, shape)
  return number(call('ZRANGE', queue_key(site, shape), 0, 0, 'WITHSCORES')[2])
end

local function read_hash(key)
  local flat, fields = redis.call('HGETALL', key), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields, #flat > 0
end

-- A record is a table of a hash's fields. `_was` holds the stored value of each field that has been set since.
local records, touched = {job = {}, [BARRIER] = {}, batch = {}, group = {}, site = {}, block = {}, agent = {}}, {}

local function blank(kind, id)
  local record = {_key = prefix .. kind .. ':' .. id, _id = id, _kind = kind}
  records[kind][id] = record
  return record
end

local function load(kind, id)
  local record = records[kind][id]
  if record == nil then
    local key = prefix .. kind .. ':' .. id
    local fields, exists = read_hash(key)
    fields._key, fields._id, fields._kind = key, id, kind
    record = exists and fields
    records[kind][id] = record
  end
  return record or nil
end

local function set(record, field, value)
  local was = record._was
  if not was then
    was = {}
    record._was, touched[#touched + 1] = was, record
  end
  if was[field] == nil then was[field] = record[field] or false end
  record[field] = value
end

-- A table can't hold nil, so false stands for a field to remove.
local function set_all(record, fields)
  for field, value in pairs(fields) do set(record, field, value or nil) end
end

local function add(record, field, amount)
  local value, was = record[field], record._was
  if value and was and was[field] ~= nil then
    record[field] = value + amount
  else
    set(record, field, number(value) + amount)
  end
end

local function add_seconds(record, field, seconds)
  set(record, field, math.max(math.floor((number(record[field]) + seconds) * 1e6), 0) / 1e6)
end

local function discard(record)
  call('UNLINK', record._key)
  records[record._kind][record._id], record._was = false, {}
end

local function write_records()
  send_all_gathered()
  for _, record in ipairs(touched) do
    local changed, removed, n = {}, nil, 0
    for field, was in pairs(record._was) do
      local value = record[field]
      if value and value ~= was then
        changed[n + 1], changed[n + 2], n = field, type(value) == 'string' and value or tostring(value), n + 2
      elseif was and not value then
        removed = removed or {}
        removed[#removed + 1] = field
      end
    end
    if n > 0 then redis.call('HSET', record._key, unpack(changed)) end
    if removed then call('HDEL', record._key, unpack(removed)) end
  end
end

local signals = {}
local function signal(channel) signals[channel] = true end

local function event(kind, subject, text)
  call('XADD', prefix .. 'events', 'MAXLEN', '~', 10000, '*', 'event', kind, 'id', subject, 'text', text or '')
end

local function next_serial(name) return call('HINCRBY', prefix .. 'serials', name, 1) end

-- A process of an older release must not change state that is in a newer format.
local format = call('GET', prefix .. 'format')
if format and (tonumber(format) or math.huge) > Constant.FORMAT then return redis.error_reply('NEWER ' .. format) end

-- A scheduler that was replaced, perhaps while it was frozen, must change nothing.
if request.epoch and number(call('HGET', prefix .. 'scheduler', 'epoch')) ~= request.epoch then
  return redis.error_reply('DEPOSED another scheduler has taken over')
end
