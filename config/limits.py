"""Limits on input, set well above normal use. docs/reference/limits.md lists them."""

NAME_BYTES = 255
COMMAND_BYTES = 128 * 1024 - 1  # Linux refuses a longer single argument.
JOB_BYTES = 1024 * 1024  # This limits a job as JSON, without its `after`.
LINE_BYTES = 16 * 1024 * 1024  # This limits a line of a job file, which may hold a long `after`.
SCRIPT_BYTES = 512 * 1024  # This limits a batch script, of which each of its jobs holds a copy.
ARGUMENTS_BYTES = 2 * 1024 * 1024  # Linux allows this for all arguments and variables, with its usual stack limit.
MESSAGE_BYTES = 1024 * 1024
SETTINGS_BYTES = 1024 * 1024
BATCH_JOBS = 10_000_000
