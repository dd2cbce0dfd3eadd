"""Reaches a site through the system's OpenSSH."""
