"""Copies jobs' inputs to a site, and their outputs back."""
