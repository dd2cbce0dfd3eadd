"""Explains why jobs wait or failed."""
