"""All that a user can do, as Python."""
