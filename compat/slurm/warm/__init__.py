"""A process that has done its imports, so that a shim answers in milliseconds."""
