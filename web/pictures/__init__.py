"""Draws the picture of blocks and the charts."""
