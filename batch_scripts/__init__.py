"""Imitates a batch system for a user's script: its directives, its variables and its steps."""
