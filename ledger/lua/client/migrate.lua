-- Marks the ledger as being in the present format, so that processes of an older release change it no more.
-- Format 1 is valid as it is, but for the links that `restore_links` in Python adds when they are needed.

if format == '1' then
  for _, name in ipairs(call('ZRANGE', prefix .. 'batches', 0, -1)) do
    gather('SADD', prefix .. 'unlinked', name)
    call('HSET', prefix .. 'batch:' .. name, 'edits', now_stamp)  -- Its jobs may have been retried.
  end
end
if format == '1' or format == '2' then count_log_users() end
call('SET', prefix .. 'format', Constant.FORMAT)
return finish(true)
