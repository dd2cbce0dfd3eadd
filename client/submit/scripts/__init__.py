"""Turns batch scripts into jobs, for `pilotq run` and for the shims."""
