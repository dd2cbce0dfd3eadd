"""Installs this installation's agent on a site, without needing root or internet access there."""

import functools
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from importlib import metadata, resources, util
from pathlib import Path

from ...config.errors import BadInput
from ...config.site import Site
from ...model.version import VERSION
from ..connect import runner_for
from ..errors import SetupError, SiteError
from ..outcome import Outcome
from ..shell import join, quote, quote_path
from .runner import PROFILE, SshRunner, as_in_a_block, find_python

_OLDEST = (3, 11)
_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(20, _OLDEST[1] - 1, -1)))
_LIBRARIES = ("pika", "redis", "msgpack", "tenacity", "cloudpickle")
# The folders are listed, because in a checkout the package's folder also holds the tests and other files.
_OWN_FOLDERS = (
    *("agent", "batch_scripts", "calls", "cli", "client", "compat", "config", "executor", "ledger", "lrm"),
    *("model", "provenance", "queues", "remote", "scheduler", "servers", "web"),
)
_NO_PYTHON = 67
_LEAST_SECONDS = 600.0
_LABEL = re.compile(r"^# pilotq (\S+) (\w+)$", re.MULTILINE)
# A release that is newer than the wrapper is kept, because another command may still be building it.
_REMOVE_OLD = """
present=$(sed -n 's/^# release //p' python) && [[ $present ]] || exit
for release in releases/*; do
    [[ $release == "releases/$present" || $release -nt python ]] || rm -rf -- "$release"
done
"""


def deploy(site: Site, home: Path, notify: Callable[[str], None]) -> None:
    """Installs a Python that has pilotq as WORKDIR/agent/python. Running agents keep the release that they have."""
    if not site.ssh:
        raise BadInput(f"site {site.name} is not reached over ssh, so its agents run from this installation")
    runner = SshRunner(site, home)
    folder = runner.path(f"{site.workdir}/agent")
    if is_current(site, home) and _works(runner, folder):
        notify(f"{site.name} already has this agent, pilotq {VERSION}")
        return
    replaced = f", in place of {found}" if (found := deployed_version(site, home)) not in (None, VERSION) else ""
    notify(f"installing the agent, pilotq {VERSION}, in {site.ssh}:{folder}{replaced}")
    find = find_python(site, _OLDEST, () if site.python else _PYTHONS)
    unpack = resources.files(__package__).joinpath("unpack.py").read_text()
    script = [
        as_in_a_block(site),
        *([] if site.setup else [f"{find} || {PROFILE}"]),
        f"{find} || {{ {quote_path(site.python or 'python3')} -V >&2; exit {_NO_PYTHON}; }}",
        f'exec "$pq_python" -P -c {join([unpack, folder, f"{VERSION} {_fingerprint(site)}"])}',
    ]
    timeout = max(site.command_timeout, _LEAST_SECONDS)
    status, _, stderr = runner.bash("\n".join(script), _archive(), timeout, "installing the agent")
    said = Outcome(status, "", stderr.decode(errors="replace")[-1000:]).words()
    if status == _NO_PYTHON:
        raise SetupError(
            f"the agent needs Python {_OLDEST[0]}.{_OLDEST[1]} or later, and {site.name} offers: {said}. Under "
            f"[sites.{site.name}], name a newer one with python, or load one with setup"
        )
    if status:
        raise SiteError(f"could not install the agent on {site.name}: {said}")


def remove_old_releases(site: Site, home: Path) -> None:
    """Removes old releases, and leaves any that it can't for next time. Call it only when no agent runs there."""
    runner = SshRunner(site, home)
    script = f"cd -- {quote(runner.path(f'{site.workdir}/agent'))} || exit{_REMOVE_OLD}"
    runner.bash(script, None, max(site.command_timeout, _LEAST_SECONDS), "removing old agents")


def deployed_version(site: Site, home: Path) -> str | None:
    """Returns the version of pilotq that new blocks would run on the site."""
    label = _label(site, home)
    return label[1] if label else None


def is_current(site: Site, home: Path) -> bool:
    """Checks that the site has this installation's code, set up for the Python that the settings choose."""
    label = _label(site, home)
    return label is not None and label[2] == _fingerprint(site)


def _label(site: Site, home: Path) -> re.Match[str] | None:
    try:
        return _LABEL.search(runner_for(site, home).read(f"{site.workdir}/agent/python").decode(errors="replace"))
    except FileNotFoundError:
        return None


def _works(runner: SshRunner, folder: str) -> bool:
    """Checks that the agent can still be imported, because sites remove old Pythons and purge unused files."""
    check = join([f"{folder}/python", "-c", f"import pilotq.agent, {', '.join(_LIBRARIES)}"])
    return runner.bash(f"{as_in_a_block(runner.site)}\n{check}")[0] == 0


def _fingerprint(site: Site) -> str:
    choice = repr((site.python, site.setup, sorted(site.env.items())))
    return hashlib.sha256(_archive() + choice.encode()).hexdigest()[:24]


@functools.cache
def _archive() -> bytes:
    """Returns a zip of the agent and its libraries. The same files always give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in sorted(_files()):
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _files() -> Iterator[tuple[str, bytes]]:
    own = Path(__file__).parents[2]
    yield "pilotq/__init__.py", (own / "__init__.py").read_bytes()
    for name in _OWN_FOLDERS:
        yield from _sources(own / name, f"pilotq/{name}")
    for name in _LIBRARIES:
        spec = util.find_spec(name)
        if not (spec and spec.origin):
            raise SetupError(f"{name} is not installed here, so it can't be copied; install pilotq again")
        yield from _sources(Path(spec.origin).parent, name)
        # The licences are copied too, and so is METADATA, from which redis reads its version.
        for file in metadata.files(name) or ():
            if file.parts[0].endswith(".dist-info") and file.name.startswith(("METADATA", "LICEN", "COPYING")):
                yield str(file), file.read_binary()


def _sources(folder: Path, name: str) -> Iterator[tuple[str, bytes]]:
    """Yields only source files, since the site may have another Python or processor."""
    for parent, _, files in os.walk(folder):
        for path in (Path(parent, file) for file in files if file.endswith((".py", ".lua"))):
            yield f"{name}/{path.relative_to(folder)}", path.read_bytes()
