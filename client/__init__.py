"""Everything that a user can do, as a Python library."""
