"""Starts, watches and stops whole trees of processes."""
