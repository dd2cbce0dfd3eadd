"""What a run read and wrote. Agents record it, and `client/provenance/` uses it."""
