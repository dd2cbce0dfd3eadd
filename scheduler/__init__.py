"""Feeds the queues, keeps blocks, and takes back lost jobs."""
