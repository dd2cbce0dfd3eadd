"""Records what each run reads and writes."""
