"""States, reasons, resources and records. Nothing here does any I/O."""
