"""Pure functions that decide which blocks a site should have."""
