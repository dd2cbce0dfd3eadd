"""The commands `top`, `web` and `report`."""

import importlib.util
import sys
from pathlib import Path

import click

from ...config.errors import BadInput
from ...model.text import format_size
from ..common import complete_batch, config_option, connect, say, show

_PORT = 8790
_EXTRAS = {"top": ("textual",), "web": ("flask", "matplotlib", "prometheus_client", "waitress")}


@click.command()
@config_option
def top() -> None:
    """Watch batches, sites, blocks and failures in the terminal.

    Enter opens a batch's jobs, or the log of a job or a block. Tab moves between the tables, and q quits.
    In a list of jobs, / searches, s chooses a state, o sorts, and n and p turn the pages.

    \b
    Example:
      pilotq top
    """
    _require("top")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("top needs a terminal; in a script, use `pilotq status`")
    from ..top.app import Top

    app = Top(connect())
    app.run()
    click.get_current_context().exit(app.return_code or 0)


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"The port to listen on.  [default: {_PORT}, or a free one]"
)
@click.option("--host", default="127.0.0.1", show_default=True, metavar="ADDRESS", help="The address to listen on.")
@click.option(
    "--token-file", type=click.Path(path_type=Path), metavar="FILE", help="Read the access token from this file."
)
@config_option
def web(port: int | None, host: str, token_file: Path | None) -> None:
    """Serve a dashboard for your browser, and metrics for Prometheus.

    It prints the address to open. The address includes a token, which works as a password. The token is made once and
    kept under $PILOTQ_HOME.

    \b
    Examples:
      pilotq web
      ssh -t -L 8790:127.0.0.1:8790 LOGIN_NODE pilotq web --port 8790
    """
    _require("web")
    from ...web import access, server

    token = access.read_token(token_file) if token_file else None
    listener = server.listen(host, [_PORT, 0] if port is None else [port])
    session = connect()
    token_file = token_file or access.own_token_file(session.settings.home)
    token = token or access.read_token(token_file)

    def announce(address: str) -> None:
        # Output that isn't a terminal may go to a log, so it must not contain the token.
        show(access.link(address, token) if sys.stdout.isatty() else address)
        sys.stdout.flush()
        if not sys.stdout.isatty():
            say(f"add ?token=TOKEN to the address; the token is in {token_file}")
        say(server.advice(listener))

    server.serve(session, listener, token, announce)


@click.command()
@click.argument("batch", shell_complete=complete_batch)
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="The file to write.  [default: BATCH.html]"
)
@config_option
def report(batch: str, output: Path | None) -> None:
    """Write a batch's blocks, run times and failures to one HTML file.

    The file can be read offline. It holds the commands and stderr of failed jobs, so read it before you share it.

    \b
    Example:
      pilotq report night -o night.html
    """
    _require("web")
    from ...web.report import write_report

    session = connect()
    record = session.batch(batch)
    path = output or Path(f"{record.name}.html")
    say(f"wrote {path} ({format_size(write_report(session, record, path))})")


def _require(extra: str) -> None:
    if missing := [name for name in _EXTRAS[extra] if not importlib.util.find_spec(name)]:
        install = f'pip install ".[{extra}]"'
        raise BadInput(f"this command needs {', '.join(missing)}; in your clone of pilotq, run: {install}")
