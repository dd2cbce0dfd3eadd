"""Which blocks a site should have, as pure functions."""
