"""Fills the templates, which escape all that they are given and strip terminal codes from it."""

import base64
import functools
import hashlib
import re
import time
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ..client.inspect.jobs import wording
from ..client.inspect.jobs.columns import as_text
from ..client.inspect.output.excerpts import command_of, result_of
from ..client.inspect.status.dashboard import block_spans
from ..model.printable import strip_codes
from ..model.states import SHOWN_STATES, shown_counts, shown_state
from ..model.text import counted, format_duration, format_size
from ..model.version import VERSION
from .pictures.drawing import COLOURS

_QUOTED = re.compile(r"`([^`\n]+)`")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'"


def render(template: str, **context: Any) -> bytes:
    """Returns the page as UTF-8. Bytes that are not valid UTF-8, such as in a command, are shown as escapes."""
    return _environment().get_template(template).render(context).encode(errors="backslashreplace")


def fragment(template: str, **context: Any) -> Markup:
    return Markup(_environment().get_template(template).render(context))


def policy(*, live: bool) -> str:
    """Returns the content security policy, which backs up escaping. A page may load nothing, and run only live.js."""
    digest = base64.b64encode(hashlib.sha256(_asset("live.js").encode()).digest()).decode()
    if not live:
        return f"{_POLICY}; form-action 'none'"
    return f"{_POLICY}; form-action 'self'; script-src 'sha256-{digest}'; connect-src 'self'; frame-ancestors 'none'"


def _shown(value: object) -> object:
    """Prepares every value that a template prints. Markup has been through here already."""
    return "" if value is None else strip_codes(value) if type(value) is str else value


def _prose(text: str | None) -> Markup:
    """pilotq's messages mark commands and settings with backticks, as they are written for a terminal."""
    return Markup(_QUOTED.sub(r"<code>\1</code>", str(escape(strip_codes(text or "")))))


def _cell(value: Any) -> str:
    """A table has room for six digits. A cell's tooltip has them all."""
    return f"{value:.6g}" if type(value) is float else as_text(value)


@functools.cache
def _asset(name: str) -> Markup:
    return Markup((resources.files(__package__) / "templates" / name).read_text(encoding="utf-8"))


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"asset": _asset, "policy": policy, "version": VERSION, "colours": COLOURS}
    environment.globals |= {"block_spans": block_spans, "command_of": command_of}
    environment.globals |= {"result_of": result_of, "state_filters": [*SHOWN_STATES, "stale"], "wording": wording}
    environment.globals |= {"shown_state": shown_state, "shown_counts": shown_counts}
    environment.filters |= {
        "cell": _cell,
        "count": "{:,}".format,
        "counted": counted,
        "duration": lambda seconds: None if seconds is None else format_duration(seconds),
        "hours": lambda hours: (
            f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}" if hours >= 0.001 else f"{hours:.4f}"
        ),
        "percent": lambda share: f"{100 * share:.2f}",
        "prose": _prose,
        "size": format_size,
        "text": as_text,
        "when": lambda seconds: time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds)),
    }
    return environment
