"""Versions of the program and of what it stores."""

VERSION = "0.3.0"

FORMAT = 3  # This is the ledger's format.
FILE_FORMAT = 1  # This is the format of the work messages, the contact and state files, and the output logs.
