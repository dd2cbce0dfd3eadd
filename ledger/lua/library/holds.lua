-- These functions keep a job waiting for something other than its parents: for its user, a time, or another's start.

local AWAITING = prefix .. 'awaiting'

-- `hold` may have `held`, and `awaits`, which is JSON of the time to begin at and of the starts to wait for.
local function put_on_hold(job, hold)
  if hold.held then set_hold(job, 'held', 1) end
  if hold.awaits then
    set_hold(job, 'awaits', hold.awaits)
    call('ZADD', AWAITING, 0, job._id)
    signal('scheduler')
  end
  local is_unclaimed = job.state == JobState.READY or (job.state == JobState.QUEUED and not job.holder)
  if is_unclaimed and is_kept_waiting(job) then
    move(job, JobState.WAITING, {lost = false})
  end
end
