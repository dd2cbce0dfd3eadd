"""Submits, follows and ends each site's blocks."""
