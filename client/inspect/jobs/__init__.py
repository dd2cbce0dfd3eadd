"""Selects, sorts and lists jobs, for the command line, Python, `top` and the pages alike."""
