"""Puts a sweep's values into commands that hold code, so that each arrives as typed and none is run."""
