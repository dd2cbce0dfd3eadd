"""Sums up batches and sites, and estimates when the work will end."""
