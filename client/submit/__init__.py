"""Turns what a user gives into stored jobs."""
