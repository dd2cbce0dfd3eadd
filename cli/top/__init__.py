"""The terminal dashboard, `pilotq top`."""
