"""Checks a job's fields, and finds the sites that can run it."""
