"""Runs commands and copies files, on this machine or over ssh."""
