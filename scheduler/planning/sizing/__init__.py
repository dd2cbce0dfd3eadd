"""Chooses the width and the length of new blocks."""
