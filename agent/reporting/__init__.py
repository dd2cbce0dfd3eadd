"""Records the jobs' output, and reports their results to the ledger."""
