-- Counts afresh how many batches have output in each log.
count_log_users()
return finish(true)
