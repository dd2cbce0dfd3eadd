"""Converts the pools of a `sites.xml` into the text of a `pilotq.toml`."""

import os
import re
from collections.abc import Collection
from typing import Any

import tomli_w

from ...config.errors import BadInput
from ...config.settings import parse_settings
from ...config.site import HERE
from .document import Element, Report, read_document, refuse_tokens, shown
from .execution import map_execution
from .keys import map_directives, map_places, map_sizes, map_times, name_leftovers
from .pool import Pool

MOST_POOLS = 1000


def import_sites(path: str | os.PathLike[str]) -> tuple[str, list[str]]:
    """Returns the text of the settings, and notices about everything that was changed or left out.

    Raises BadInput with the file, line, cause and fix. Reads only this file and the environment.
    """
    report = Report(os.fspath(path))
    root = read_document(report)
    elements = _pools(root, report)
    refuse_tokens(root, report)
    sites: dict[str, str] = {}
    for element in elements:
        pool = Pool(element, report, os.environ)
        name = _site_name(pool, sites)
        sites[name] = tomli_w.dumps({"sites": {name: _site(pool)}})
        try:
            parse_settings(sites[name])
        except BadInput as error:
            raise report.error(pool.line, f"this pool gives settings that don't load; mend it: {error}") from None
    return "\n".join(sites.values()), report.notices()


def _pools(root: Element, report: Report) -> list[Element]:
    if root.name == "pool":
        return [root]
    pools = [child for child in root.children if child.name == "pool"]
    if not pools:
        raise report.error(root.line, f"no <pool> stands in {shown(root.name)}; give a <config> of pools, or one pool")
    if len(pools) > MOST_POOLS:
        raise report.error(pools[MOST_POOLS].line, f"a file may have at most {MOST_POOLS:,} pools; split it")
    for child in root.children:
        if child.name != "pool":
            report.note(child.line, f"{shown(child.attributes.get('key', child.name))} is left out: it is in no pool")
    return pools


def _site_name(pool: Pool, taken: Collection[str]) -> str:
    name = stem = re.sub(r"[^A-Za-z0-9_.+-]+", "-", pool.handle).strip(".+-")[:90] or "site"
    number = 1
    while name in taken or name in ("any", HERE):
        number += 1
        name = f"{stem}-{number}"
    if name != pool.handle:
        pool.report.note(pool.line, f"the handle {shown(pool.handle)} is taken or no site's name, so this is {name!r}")
    return name


def _site(pool: Pool) -> dict[str, Any]:
    site = map_execution(pool)
    lrm = site["lrm"]
    site |= map_directives(pool, lrm) | map_sizes(pool, lrm) | map_times(pool, lrm)
    site |= map_places(pool, lrm, remote="ssh" in site)
    name_leftovers(pool, lrm)
    return {key: value for key, value in site.items() if value not in (None, [], {})}
