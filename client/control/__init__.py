"""Changes jobs, and starts, checks and stops pilotq."""
