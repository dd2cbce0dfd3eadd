"""The commands `init`, `import`, `check`, `login` and `deploy`."""

import textwrap
from pathlib import Path

import click

from ...config.errors import BadInput, unknown
from ...config.settings import Settings
from ...config.site import Site
from ...config.units import parse_duration
from ..common import config_option, json_option, say, settings, show, show_json


@click.command()
@click.option("--queue", metavar="NAME", help="Write settings for this queue instead of the default one.")
def init(queue: str | None) -> None:
    """Print settings for this cluster, to save as pilotq.toml.

    It asks the batch system for the size of the nodes and the limits of the queue.

    \b
    Example:
      pilotq init > pilotq.toml
    """
    from ...lrm.discovery.settings import discover

    _print_settings(*discover(queue))


@click.command("import")
@click.argument("path", metavar="sites.xml", type=click.Path(path_type=Path))
def import_command(path: Path) -> None:
    """Convert a Coasters sites.xml, and print it as a pilotq.toml.

    \b
    Example:
      pilotq import sites.xml > pilotq.toml
    """
    from ...compat.coasters import import_sites

    _print_settings(*import_sites(path))


@click.command()
@click.argument("sites", metavar="[SITE]...", nargs=-1)
@click.option(
    "--timeout", default="10m", show_default=True, metavar="DURATION", help="How long to wait for the test job."
)
@json_option
@config_option
def check(sites: tuple[str, ...], timeout: str, as_json: bool) -> int:
    """Test the settings and the servers, and run one small test job.

    The test job really goes through the batch system of each site, in the smallest block of nodes that the site allows.

    \b
    Example:
      pilotq check cluster --timeout 1h
    """
    from ...client.control.checking import Verdict
    from ...client.control.checking import check as try_all
    from ...client.control.lifecycle import serving_session

    seconds, broken = parse_duration(timeout), False
    for finding in try_all(serving_session(settings(), say), sites, seconds):
        broken |= finding.verdict is Verdict.BROKEN
        if as_json:
            show_json(finding._asdict())
        else:
            show(f"{finding.verdict:8}{finding.subject}: {textwrap.indent(finding.text, ' ' * 10).lstrip()}")
    return int(broken)


@click.command()
@click.argument("site")
@config_option
def login(site: str) -> None:
    """Log in to a site over ssh, and keep the connection open.

    If ssh needs a password or a second factor, it asks now. Later commands use the same connection.

    \b
    Example:
      pilotq login cluster
    """
    from ...remote.ssh import runner

    loaded = settings()
    runner.login(_remote(loaded, site), loaded.home)
    say(f"connected to {site}")


@click.command()
@click.argument("site")
@config_option
def deploy(site: str) -> None:
    """Install pilotq's agent on a site that is reached by ssh.

    The agent is the program that runs your jobs on each node. Installing it needs neither root nor the internet there.

    \b
    Example:
      pilotq deploy cluster
    """
    from ...remote.ssh.deploy import deploy as install

    loaded = settings()
    install(_remote(loaded, site), loaded.home, say)


def _remote(loaded: Settings, name: str) -> Site:
    if name not in loaded.sites:
        raise unknown("site", name, loaded.sites)
    if not loaded.sites[name].ssh:
        raise BadInput(f"the site {name} has no `ssh` setting, so it is reached without one")
    return loaded.sites[name]


def _print_settings(text: str, notices: list[str]) -> None:
    for notice in notices:
        say(notice)
    print(text, end="")
