"""Puts ready jobs into the sites' work queues."""
