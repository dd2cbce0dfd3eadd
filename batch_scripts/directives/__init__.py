"""Reads users' own batch scripts: what their directives ask for, and the variables that they expect."""
