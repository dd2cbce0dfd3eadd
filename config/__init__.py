"""Parses and checks what users write: settings, jobs and units."""
