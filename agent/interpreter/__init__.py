"""The process that runs an Executor's calls. Its Python may be another than the agent's."""
