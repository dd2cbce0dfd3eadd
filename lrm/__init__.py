"""All the code that is specific to a batch system (also called a local resource manager, or LRM)."""
