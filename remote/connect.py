"""Chooses how a site is reached."""

from pathlib import Path

from ..config.site import Site
from .runner import LocalRunner, Runner


def runner_for(site: Site, home: Path) -> Runner:
    if not site.ssh:
        return LocalRunner(site)
    from .ssh.runner import SshRunner

    return SshRunner(site, home)
