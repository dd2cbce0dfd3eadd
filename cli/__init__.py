"""Parses the command line, and writes output to the terminal."""
