"""Reads the state, output and cost of jobs, and explains why they wait."""
