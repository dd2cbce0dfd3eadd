"""Fills the work queues, manages blocks, and requeues the jobs of lost agents."""
