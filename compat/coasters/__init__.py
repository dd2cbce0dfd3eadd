"""Converts the `sites.xml` of Swift's Coasters into pilotq settings."""

from .importer import import_sites

__all__ = ["import_sites"]
