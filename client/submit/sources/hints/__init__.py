"""Finds the usual slips in what users give, and says what to type instead."""
