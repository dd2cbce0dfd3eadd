"""Turns a user's input into stored jobs."""
