"""The connections that carry commands to Redis."""
