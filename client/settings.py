"""Loads the settings as clients use them."""

import os
from dataclasses import replace

from ..config.settings import Settings, load_settings
from ..lrm.registry import effective


def effective_settings(path: str | os.PathLike[str] | None = None, *, with_sites: bool = True) -> Settings:
    """Returns the settings, with what each site's batch system implies.

    A command that only stops things leaves the sites out, so that a mistake in one of them can't keep it from working.
    """
    settings = load_settings(path)
    sites = settings.sites if with_sites else {}
    return replace(settings, sites={name: effective(site) for name, site in sites.items()})
