"""The commands, grouped as `pilotq --help` lists them."""
