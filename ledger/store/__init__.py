"""The connection to Redis, and how scripts and values travel over it."""
