"""Submits, monitors and ends each site's blocks."""
