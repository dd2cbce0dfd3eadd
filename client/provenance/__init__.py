"""Uses the runs' records: to find stale results, and to show how a result was made."""
