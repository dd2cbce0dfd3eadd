"""Converts a pool's folders, address and environment variables into settings."""

from pathlib import PurePosixPath
from typing import Any

from ...config.checks import check_variables
from ...config.errors import BadInput
from . import values
from .pool import Pool


def map_places(pool: Pool, lrm: str, *, remote: bool) -> dict[str, Any]:
    scratch, address = pool.take("scratch", optional=True), pool.take("internalHostname")
    return {
        "address": address and address.text,
        "workdir": _workdir(pool, lrm, remote),
        "scratch": scratch and scratch.text,
        "env": _environment(pool),
    }


def _workdir(pool: Pool, lrm: str, remote: bool) -> str | None:
    if not (entry := pool.take("workdirectory", optional=True)):
        return None
    if remote and not entry.text.startswith(("/", "~")):
        pool.leave_out(entry, "it is relative, on another host; the default is under ~/.pilotq there")
        return None
    if lrm != "local" and any(PurePosixPath(entry.text).is_relative_to(folder) for folder in ("/tmp", "/var/tmp")):
        pool.report.note(entry.line, "every node must see workdir, and this one looks node-local; change it if so")
    return entry.text


def _environment(pool: Pool) -> dict[str, str]:
    variables = {}
    for entry in pool.variables():
        try:
            check_variables({entry.key: entry.text})
        except BadInput as error:
            raise pool.report.error(entry.line, str(error)) from None
        variables[entry.key] = entry.text
    if nat := pool.take("alcfbgpnat"):
        variables["ZOID_ENABLE_NAT"] = str(values.flag(pool, nat)).lower()
    return variables
