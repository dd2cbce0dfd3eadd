"""Copies of a home and of the servers' programs."""
