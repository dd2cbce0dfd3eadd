"""The supervisor process, which keeps the servers and the scheduler running."""
