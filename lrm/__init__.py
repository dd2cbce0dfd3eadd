"""All the code that knows one batch system (local resource manager, or LRM) from another."""
