"""Asks a batch system for its queues, nodes and limits."""
