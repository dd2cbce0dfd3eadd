"""Starts, watches and stops the jobs' processes."""
