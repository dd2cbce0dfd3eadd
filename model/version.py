"""Versions of the program and of what it stores."""

VERSION = "0.1.0"

# The ledger, the work messages, the contact file and the output logs change format together.
FORMAT = 1
