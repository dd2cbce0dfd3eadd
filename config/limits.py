"""The stated limits, set above real use. docs/reference/limits.md lists them."""

NAME_BYTES = 255
COMMAND_BYTES = 128 * 1024 - 1  # Linux refuses a longer single argument
JOB_BYTES = 1024 * 1024  # a job as JSON, without its `after`
LINE_BYTES = 16 * 1024 * 1024  # a line of a job file, which a long `after` can fill
MESSAGE_BYTES = 1024 * 1024
SETTINGS_BYTES = 1024 * 1024
BATCH_JOBS = 10_000_000
