"""Copies files to a site and back.

In both directions the files are listed first and only those are copied, as plain files and folders. It makes no
symbolic links.
"""

import contextlib
import errno
import functools
import hashlib
import os
import posixpath
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..config.site import Site
from . import local_copy, rsync
from .connect import runner_for
from .errors import MissingFile, SiteError
from .outcome import Outcome
from .process import execute
from .runner import Runner
from .shell import quote
from .ssh.runner import SshRunner, check_written

PARTIAL = ".pilotq-part-"  # A folder that holds files during a transfer has a name that starts with this.
_CLOCK_TICK_SECONDS = 2  # A file that is newer could change again, and keep its times.
_WALK_TIMEOUTS = 10  # Listing or removing a large tree may take this many times command_timeout.
_MISSING, _OUTSIDE = 66, 67
_LASTING = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)  # These are permanent, unlike a file server's outage.

_PREPARE = r"""
umask 077 && mkdir -p -- "$1" && cd -- "$1" || exit
while IFS= read -r -d '' name; do
    [[ ! -d ./$name ]] || find "./$name" -print0 || exit
done
"""
_LIST = rf"""
names=()
while IFS= read -r -d '' name; do names+=("./$name"); done
cd -- "$1" 2>/dev/null || {{ printf %s "${{names[0]#./}}"; exit {_MISSING}; }}
root=$(pwd -P)
export root inside='[[ -e $name && $(realpath -- "$name")/ == "${{root%/}}"/* ]]'
for name in "${{names[@]}}"; do
    [[ -f $name || -d $name ]] || {{ printf %s "${{name#./}}"; exit {_MISSING}; }}
    eval "$inside" || {{ printf %s "${{name#./}}"; exit {_OUTSIDE}; }}
done
printf '%s\0' "${{names[@]}}" | xargs -0 bash -c 'find -L "$@" \
    -xtype l ! -exec bash -c "name=\$0; $inside" {{}} ";" -prune -o -type f -print0 -o -type d -print0' find
"""
_REMOVE = """
status=0
while IFS= read -r -d '' tree; do
    rm -rf -- "$tree" 2>/dev/null && continue
    find "$tree" -type d ! -perm -700 -exec chmod u+rwx {} ';'
    rm -rf -- "$tree" || status=1
done
exit $status
"""


class OutOfBounds(MissingFile):
    """A name or a link leads out of the folder. Trying again won't help either."""


Sent = dict[tuple[str, str], tuple[int, ...]]  # This has the version of each file that a target folder has been sent.


def push(
    site: Site,
    home: Path,
    source_folder: str,
    names: Sequence[str],
    target_folder: str,
    *,
    immutable: bool = False,
    sent: Sent | None = None,
) -> None:
    """Copies files and folders to the site, following links. Each file appears whole, and unchanged ones are skipped.

    Files that were deleted from a named folder here are deleted from the site's copy too. Files that are `immutable`
    are hard-linked where that is possible, and so take no more room. Any other is compared by its content, unless
    `sent` shows that it has not been touched since an earlier call.
    """
    runner, source = runner_for(site, home), os.path.abspath(source_folder)
    wanted, target = _relative(names, source), runner.path(target_folder)
    found = dict(entry for name in wanted for entry in _walk(source, name, frozenset()))
    folders = [name for name in wanted if stat.S_ISDIR(found[name].st_mode)]
    prepare = f"set -- {quote(target)}{_PREPARE}"
    listed = check_written(_bash(runner, prepare, _terminated(folders), "listing files"), target)
    remove_trees(site, home, [f"{target}/{name}" for name in _names(listed) if name not in found])
    sent, settled = {} if sent is None else sent, time.time() - _CLOCK_TICK_SECONDS
    versions = {name: (one.st_size, one.st_mtime_ns, one.st_ctime_ns, one.st_ino) for name, one in found.items()}
    doubtful = [] if immutable else [name for name in found if sent.get((target, name)) != versions[name]]
    for name in found if immutable and not isinstance(runner, SshRunner) else ():
        with contextlib.suppress(OSError):
            os.link(os.path.join(source, name), os.path.join(target, name))
    send = functools.partial(rsync.send, runner) if isinstance(runner, SshRunner) else local_copy.copy
    for part, by_content in ((sorted(found.keys() - doubtful), False), (doubtful, True)):
        if part:
            send(part, source, target, by_content)
    sent.update(((target, name), versions[name]) for name in doubtful if found[name].st_ctime < settled)


def pull(site: Site, home: Path, source_folder: str, names: Sequence[str], target_folder: str) -> None:
    """Copies files and folders from the site. None appears until all have arrived.

    Links within `source_folder` are followed. Others are skipped, or refused if they are named.
    """
    runner, target = runner_for(site, home), os.path.abspath(target_folder)
    source, wanted = runner.path(source_folder), _relative(names, source_folder)
    if not wanted:
        return
    listed = _list_there(runner, source, wanted)
    # The folder is named after the transfer, so that a repeat clears away what a killed attempt left.
    key = hashlib.sha256(os.fsencode("\0".join([site.name, source, *wanted]))).hexdigest()[:16]
    staging = os.path.join(target, f"{PARTIAL}{key}")
    try:
        shutil.rmtree(staging, ignore_errors=True)
        os.makedirs(target, exist_ok=True)
        os.mkdir(staging, 0o700)
        if isinstance(runner, SshRunner):
            rsync.fetch(runner, listed, source, staging)
        else:
            local_copy.copy(listed, source, staging, by_content=False)
        _move_into_place(staging, target)
    except OSError as error:
        raise SiteError(f"could not write {error.filename2 or error.filename}: {error.strerror}") from None
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def remove_trees(site: Site, home: Path, paths: Sequence[str]) -> None:
    """Deletes files and folders on the site, and ignores any that don't exist. Links are not followed."""
    if not paths:
        return
    runner = runner_for(site, home)
    trees, own = [runner.path(path) for path in paths], runner.path("~")
    for path, tree in zip(paths, trees, strict=True):
        if not path or f"{own}/".startswith(f"{tree.rstrip('/')}/"):
            raise SiteError(f"will not remove {path!r}: it is no job's folder")
    status, _, said = _bash(runner, _REMOVE, _terminated(trees), "rm")
    if status:
        raise SiteError(f"could not remove folders on {site.name}: {_words(status, said)}")


def _relative(names: Sequence[str], folder: str) -> list[str]:
    for name in names:
        if not name or "\0" in name or name.startswith("/") or ".." in name.split("/"):
            raise OutOfBounds(f"{name!r} is no name within {folder}")
    return list(dict.fromkeys(map(posixpath.normpath, names)))


def _walk(folder: str, name: str, above: frozenset[tuple[int, int]]) -> Iterator[tuple[str, os.stat_result]]:
    path = os.path.join(folder, name)
    try:
        details = os.stat(path)
        children = os.listdir(path) if stat.S_ISDIR(details.st_mode) else []
    except (FileNotFoundError, NotADirectoryError):
        if above and not os.path.islink(path):  # It was deleted while its folder was being listed.
            return
        raise MissingFile(f"{path} {'is a link to nothing' if os.path.islink(path) else 'does not exist'}") from None
    except OSError as error:
        kind = MissingFile if error.errno in _LASTING else SiteError
        raise kind(f"could not read {path}: {error.strerror}") from None
    if not (stat.S_ISDIR(details.st_mode) or stat.S_ISREG(details.st_mode)):
        if above:
            return
        raise MissingFile(f"{path} is neither a file nor a folder")
    if not os.access(path, os.R_OK):
        raise MissingFile(f"could not read {path}: {os.strerror(errno.EACCES)}")
    identity = (details.st_dev, details.st_ino)
    if identity not in above:  # Otherwise it is a link back to a folder above it, which would loop.
        yield name, details
        for child in (child for child in children if not child.startswith(PARTIAL)):
            yield from _walk(folder, posixpath.normpath(f"{name}/{child}"), above | {identity})


def _list_there(runner: Runner, folder: str, names: Sequence[str]) -> list[str]:
    status, stdout, said = _bash(runner, f"set -- {quote(folder)}{_LIST}", _terminated(names), "listing files")
    text, where = os.fsdecode(stdout), f"{folder} on {runner.site.name}"
    if status == _MISSING:
        raise MissingFile(f"{text} does not exist in {where}")
    if status == _OUTSIDE:
        raise OutOfBounds(f"{text} is a link that leads out of {where}")
    only_loops = said.strip() and all(b"loop detected" in line for line in said.splitlines())
    if status and not only_loops:
        raise SiteError(f"could not list {where}: {_words(status, said)}")
    return _names(stdout)


def _move_into_place(staging: str, target: str) -> None:
    root = Path(target).resolve()
    folders = [(Path(parent), root / os.path.relpath(parent, staging), files) for parent, _, files in os.walk(staging)]
    for _, folder, files in folders:
        if not folder.resolve().is_relative_to(root):
            raise OutOfBounds(f"{folder} is a link that leads out of {target}")
        in_the_way = [folder] if os.path.lexists(folder) and not folder.is_dir() else []
        for path in in_the_way + [folder / file for file in files if (folder / file).is_dir()]:
            raise OutOfBounds(f"{path} is in the way: a file can't replace a folder, nor a folder a file")
    for staged, folder, files in folders:
        if not folder.is_dir():
            folder.mkdir()
            shutil.copymode(staged, folder)
        for file in files:
            os.replace(staged / file, folder / file)


def _bash(runner: Runner, script: str, stdin: bytes, label: str) -> tuple[int, bytes, bytes]:
    """Runs a script and returns bytes, unlike `Runner.run`, because a file's name need not be valid text."""
    # In a UTF-8 locale, `read` would treat the NUL that ends a name as part of an incomplete character.
    script = f"export LC_ALL=C\n{script}"
    timeout = runner.site.command_timeout * _WALK_TIMEOUTS
    if isinstance(runner, SshRunner):
        return runner.bash(script, stdin, timeout, label)
    return execute(["bash", "-c", script], stdin, timeout, label=label)


def _terminated(names: Sequence[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def _names(terminated: bytes) -> list[str]:
    return [posixpath.normpath(os.fsdecode(name)) for name in terminated.split(b"\0") if name]


def _words(status: int, stderr: bytes) -> str:
    return Outcome(status, "", stderr.decode(errors="replace")).words()
