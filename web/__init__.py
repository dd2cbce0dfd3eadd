"""The dashboard and report pages."""
