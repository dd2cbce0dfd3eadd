"""Describes the allocation that a process runs in."""
