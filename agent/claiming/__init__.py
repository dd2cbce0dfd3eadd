"""Decides which jobs the agent takes."""
