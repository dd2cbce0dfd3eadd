"""`pilotq top`."""
