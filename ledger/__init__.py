"""The state of all jobs, blocks and agents. It is kept in Redis, and changed by the Lua scripts in `lua/`."""
