"""Checks new jobs and changes, and stores them all together or not at all."""
