"""top, web and report."""
