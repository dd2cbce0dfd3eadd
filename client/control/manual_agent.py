"""Builds the command line for an agent that the user starts."""

import sys

from ...config.errors import BadInput, unknown
from ...config.site import HERE
from ...servers import files
from ..session import Session


def agent_argv(session: Session, name: str, *, cores: int | None = None, walltime: float | None = None) -> list[str]:
    sites, home = session.reader.sites(), session.settings.home
    if name not in sites:
        raise unknown("site", name, sites.keys() - {HERE})
    if sites[name].ssh:
        raise BadInput(f"the site {name} is reached by ssh, so its agents are started there, by its blocks")
    contact = files.nodes_contact_path(home)
    if session.external_servers:
        files.make_home(home)
        files.write(contact, session.store.contact.dumps())
    argv = [sys.executable, "-P", "-m", "pilotq.agent", "--contact", str(contact), "--site", name]
    argv += ["--workdir", sites[name].workdir]
    return argv + (["--cores", str(cores)] if cores else []) + (["--walltime", str(walltime)] if walltime else [])
