"""Runs a command line of GNU parallel's as a batch."""
