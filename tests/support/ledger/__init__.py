"""Random play against the ledger, and a plain model of what it should do."""
