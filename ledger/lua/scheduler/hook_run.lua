-- Drops a command of `--on-end` that has been started.

call('LREM', prefix .. 'hooks', 1, request.hook)
return cmsgpack.pack(true)
