"""Runs on a node: pulls jobs, runs them, heartbeats and reports. Imports little, since thousands start at once."""
