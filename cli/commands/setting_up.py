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
@click.option("--queue", metavar="NAME", help="Describe this queue, and not the default one.")
def init(queue: str | None) -> None:
    """Print a pilotq.toml from what the batch system says of itself.

    \b
    Example:
      pilotq init > pilotq.toml
    """
    from ...lrm.discovery.settings import discover

    _print_settings(*discover(queue))


@click.command("import")
@click.argument("path", metavar="sites.xml", type=click.Path(path_type=Path))
def import_command(path: Path) -> None:
    """Print a pilotq.toml from Coasters' settings.

    \b
    Example:
      pilotq import sites.xml > pilotq.toml
    """
    from ...config.coasters import import_sites

    _print_settings(*import_sites(path))


@click.command()
@click.argument("sites", metavar="[SITE]...", nargs=-1)
@click.option("--timeout", default="10m", show_default=True, metavar="DURATION", help="How long a block may take.")
@json_option
@config_option
def check(sites: tuple[str, ...], timeout: str, as_json: bool) -> int:
    """Try the settings, the servers and one smallest real block.

    \b
    Example:
      pilotq check cluster --timeout 1h
    """
    from ...client.control.checking import Verdict
    from ...client.control.checking import check as try_all
    from ...client.session import Purpose, Session

    seconds, broken = parse_duration(timeout), False
    for finding in try_all(Session(settings(), Purpose.SUBMIT, say), sites, seconds):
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
    """Open one lasting ssh connection; prompts happen here.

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
    """Install the matching agent on a site that is reached by ssh.

    It needs neither root nor the internet there.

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
