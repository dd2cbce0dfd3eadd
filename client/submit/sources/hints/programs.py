"""Finds jobs whose program can't be started as it is named."""

import itertools
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from .....config.errors import BadInput
from .....config.jobs.fields import Spec
from .....config.site import Site
from .....ledger.submitting.spool import NewJob

_JOBS_CHECKED = 100  # A slip is nearly always in every job, and a million look-ups would take long.
# With any of these, the program may be another, or be mended, by the time that the job starts.
_UNSURE = ("after", "after_any", "setup", "inputs", "outputs")


class _Slip(NamedTuple):
    text: str
    is_certain: bool = True


def with_programs_checked(
    new_jobs: Iterable[NewJob], sites: Mapping[str, Site], notify: Callable[[str], None]
) -> Iterator[NewJob]:
    """Refuses a job that surely can't start. It gives a notice where the job's node may differ from this host."""
    rest = iter(new_jobs)
    first, seen = list(itertools.islice(rest, _JOBS_CHECKED)), set[tuple[str, str]]()
    for job in first:
        spec, origin = job.spec, job.origin
        own = [site for name, site in sites.items() if name in spec.get("sites", sites)]
        if "script" in spec or "container" in spec or any(site.has_own_software for site in own):
            continue
        command, folder = spec["command"], os.path.expanduser(spec.get("cwd", "."))
        is_line = isinstance(command, str)
        word = command.split()[0] if is_line else command[0]
        if (word, folder) in seen or (is_line and not re.fullmatch(r"[\w./+-]+", word)):
            continue
        seen.add((word, folder))
        if slip := _slip(word, folder, spec, is_line):
            searches = "/" not in word and any(site.setup or "PATH" in site.env for site in own)
            # A shell line may go on after its first command has failed.
            if slip.is_certain and not (is_line or searches or any(field in spec for field in _UNSURE)):
                raise BadInput(f"{origin}: {slip.text}")
            notify(f"{origin}: {slip.text}")
            break
    return itertools.chain(first, rest)


def _slip(word: str, folder: str, spec: Spec, is_line: bool) -> _Slip | None:
    path, search = os.path.join(folder, word), spec.get("env", {}).get("PATH", os.environ.get("PATH", os.defpath))
    typed = shlex.quote(word if "/" in word else f"./{word}")
    if "/" not in word:
        if found := shutil.which(word, path=os.pathsep.join(os.path.join(folder, one) for one in search.split(":"))):
            return _script_slip(found, found)
        if os.path.isfile(path):
            advice = typed if os.access(path, os.X_OK) else f"{typed}, after `chmod +x {typed}`"
            return _Slip(f"{word} is in the job's folder, which is not on PATH; write {advice}")
    elif os.path.isdir(path):
        return _Slip(f"{word} is a folder, and no program")
    elif os.path.exists(path):
        if not os.access(path, os.X_OK):
            return _Slip(f"{word} lacks its run bit; run `chmod +x {typed}`, or put its interpreter before it")
        return _script_slip(path, typed)
    if is_line:
        return None
    if re.match(r"[A-Za-z_]\w*=", word):
        return _Slip(f"{word.partition('=')[0]}= is no program; set a variable with --env NAME=VALUE, before the --")
    if re.search(r"[\s|;<>]", word):
        is_path = word.startswith(("/", "./", "../")) and not os.path.isfile(os.path.join(folder, word.split()[0]))
        advice = f"for a shell line, write: -- sh -c {shlex.quote(word)[:200]}"
        return _Slip(f"no program is called {word[:60]!r}; {advice}", not is_path)
    if word in ("module", "ml", "source", "cd", "export"):
        return _Slip(f"{word} works only in a shell; put it before the job with --setup, or use --cwd or --env")
    return None


def _script_slip(path: str, typed: str) -> _Slip | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            line = file.readline(256)
    except OSError:
        return None
    # The carriage return does no harm after an option that the interpreter ignores.
    if re.fullmatch(rb"#! *(\S*/env +)?\S+\r\n", line):
        return _Slip(f"{typed} has Windows line endings, so its #! line names no program; run `dos2unix {typed}`")
    if line.startswith(b"\xef\xbb\xbf#!"):
        return _Slip(f"{typed} starts with a BOM, which hides its #! line; run `dos2unix {typed}`", is_certain=False)
    return None
