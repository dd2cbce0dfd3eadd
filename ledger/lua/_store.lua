-- Opens every script: the request, the clock, and records that are read once and written once.
--
-- Keys, each after "NAMESPACE:". A group is "BATCH|SHAPE" and a lane is "SITE|SHAPE".
--   job:ID, batch:NAME, site:NAME, block:ID, agent:ID   hashes, documented for users
--   events              stream, capped, documented for users
--   counts              hash: state -> jobs
--   batches             sorted set of names, by creation
--   members:BATCH       list of job names, in the order submitted
--   contexts:BATCH      hash: digest -> the folder and environment of a submission
--   logs:BATCH          hash: agent -> where its log is
--   ended:BATCH         stream of "LIFE MARK ID" lines, many to an entry; the mark . means done with no output
--   failed:BATCH        set of ids
--   gate:@ID, gates:BATCH   hidden jobs that stand for "all of another batch", and their list
--   children:ID         list of "SERIAL ID": who waits for this job, and which life of its batch that was
--   groups, group:GROUP set of groups with unfinished jobs; hash of their counters
--   ready:GROUP         list of ids; an entry counts only while its job is still ready in that group
--   lanes:SITE          set of shapes whose queue exists
--   lane:LANE           sorted set of published ids, by ticket
--   holders:LANE[|BLOCK] set of agents that keep room free for that lane
--   leases              sorted set of agents, by when their lease ends
--   held:HOLDER         set of ids that an agent has claimed, or whose outputs a site is collecting
--   crew:BLOCK, idle:BLOCK   sets of a block's agents: all, and those with no job
--   blocks, blocks:SITE list of all block ids; set of a site's that have not ended
--   chores              list of work too large for one call
--   staging:TOKEN, submitting:BATCH   a submission's chunks; the lock of its submitter
--   replies             list of ended jobs whose publisher wants the result
--   aside:SITE          hash: host -> why it takes no jobs
--   scheduler, settings, all_sites, spare_logs, serials, timeline, wish, client

local prefix = ARGV[1] .. ':'
local request = cmsgpack.unpack(ARGV[2])
local call = redis.call
local clock = call('TIME')
local now = clock[1] + clock[2] / 1e6

local function stamp(seconds) return string.format('%.3f', seconds) end
local function number(text) return tonumber(text) or 0 end

local function read_hash(key)
  local flat, fields = call('HGETALL', key), {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields, #flat > 0
end

-- A record is a hash's fields as a table. `_was` holds the first value of each field that has been set since.
local records, touched = {}, {}

local function blank(kind, id)
  local record = {_key = prefix .. kind .. ':' .. id, _id = id}
  records[record._key] = record
  return record
end

local function load(kind, id)
  local key = prefix .. kind .. ':' .. id
  if records[key] == nil then
    local record, exists = read_hash(key)
    record._key, record._id = key, id
    records[key] = exists and record
  end
  return records[key] or nil
end

local function set(record, field, value)
  if not record._was then
    record._was = {}
    touched[#touched + 1] = record
  end
  if record._was[field] == nil then record._was[field] = record[field] or false end
  record[field] = value
end

local function add(record, field, amount) set(record, field, number(record[field]) + amount) end

local function add_seconds(record, field, seconds)
  set(record, field, math.floor((number(record[field]) + seconds) * 1e6) / 1e6)
end

local function discard(record)
  call('UNLINK', record._key)
  records[record._key], record._was = false, {}
end

local function write_records()
  for _, record in ipairs(touched) do
    local changed, removed, n = {}, nil, 0
    for field, was in pairs(record._was) do
      local value = record[field]
      if value and value ~= was then
        changed[n + 1], changed[n + 2], n = field, tostring(value), n + 2
      elseif was and not value then
        removed = removed or {}
        removed[#removed + 1] = field
      end
    end
    if n > 0 then call('HSET', record._key, unpack(changed)) end
    if removed then call('HDEL', record._key, unpack(removed)) end
  end
end

local signals = {}
local function signal(channel) signals[channel] = true end

local function event(kind, subject, text)
  call('XADD', prefix .. 'events', 'MAXLEN', '~', 10000, '*', 'event', kind, 'id', subject, 'text', text or '')
end

local function next_serial(name) return call('HINCRBY', prefix .. 'serials', name, 1) end

-- A process that has outlived an upgrade can change nothing.
local format = call('GET', prefix .. 'format')
if format and (tonumber(format) or math.huge) > FORMAT then return redis.error_reply('NEWER ' .. format) end

-- A scheduler that was replaced, perhaps while frozen, can change nothing.
if request.epoch and number(call('HGET', prefix .. 'scheduler', 'epoch')) ~= request.epoch then
  return redis.error_reply('DEPOSED another scheduler has taken over')
end
