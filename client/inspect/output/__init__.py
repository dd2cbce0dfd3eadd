"""Reads what jobs wrote and returned."""
