"""Mends a ledger that was damaged, restored or moved."""
