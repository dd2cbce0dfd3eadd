"""Runs commands, and reads and writes files, on a site that is reached through the system's OpenSSH."""

import inspect
import json
import os
import posixpath
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tenacity

from ...config.errors import BadInput
from ...config.site import Site
from ..errors import SetupError, SiteError
from ..outcome import Outcome
from ..process import execute
from ..runner import Runner
from ..shell import join, quote, quote_path
from .master import Master, SessionsFull

T = TypeVar("T")

# The user's own shell, which may be csh or fish, sees only these fixed words. The script is the first line of stdin.
READ_SCRIPT = "exec bash -c 'IFS= read -r pq_script && eval \"$pq_script\"'"
# ssh starts no login shell, and many sites put their batch system and modules on PATH only in a login shell.
PROFILE = """{
    [[ -r /etc/profile ]] && . /etc/profile
    for pq_file in ~/.bash_profile ~/.bash_login ~/.profile; do [[ -r $pq_file ]] && { . "$pq_file"; break; }; done
} </dev/null >/dev/null 2>&1"""

_NO_FILE = 66
# The size is checked because a cut connection looks like the end of the input.
_WRITE = """
umask 077
mkdir -p -- {folder} && part=$(mktemp -- {folder}/.part-XXXXXXXX) || exit
trap 'rm -f -- "$part"' EXIT
cat >"$part" && (($(wc -c <"$part") == {size})) && chmod {mode:o} "$part" && mv -fT -- "$part" {path}
"""


class SshRunner(Runner):
    def __init__(self, site: Site, home: Path) -> None:
        super().__init__(site)
        self.master = Master(site, home)
        self._answers: dict[str, str] = {}

    def run(
        self,
        argv: Sequence[str],
        stdin: bytes | None = None,
        timeout: float | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Outcome:
        program = quote(argv[0])
        lines = [
            f"type -P -- {program} >/dev/null || {PROFILE}" if "/" not in argv[0] else "",
            f"cd -- {quote(self.path(cwd))} || exit 127" if cwd else "",
            f"type -P -- {program} >/dev/null || {{ echo {program}: command not found >&2; exit 127; }}",
            f"exec -- {join(argv)}",
        ]
        status, stdout, stderr = self.bash("\n".join(lines), stdin, timeout, posixpath.basename(argv[0]))
        return Outcome(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))

    def user(self) -> str:
        return self._ask("id -un 2>/dev/null || id -u")

    def path(self, path: str) -> str:
        if not path.startswith("/"):
            first, _, rest = path.partition("/")
            start, rest = (first, rest) if re.fullmatch(r"~[\w.-]*", first, re.ASCII) else ("~", path)
            path = f"{self._ask(f'echo {start}')}/{rest}"
        return posixpath.normpath(path)

    def write(self, path: str, data: bytes, mode: int = 0o600) -> None:
        target = self.path(path)
        script = _WRITE.format(folder=quote(posixpath.dirname(target)), path=quote(target), size=len(data), mode=mode)
        check_written(self.bash(f"export LC_ALL=C{script}", data, label="writing a file"), path)

    def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        source = quote(self.path(path))
        script = f"[[ -e {source} ]] || exit {_NO_FILE}\ntail -c {offset + (offset >= 0):+d} -- {source}"
        if size >= 0:  # tail dies of SIGPIPE (status 141) when head has read enough.
            script += f" | head -c {size}\n((PIPESTATUS[0] == 0 || PIPESTATUS[0] == 141))"
        result = self.bash(script, label="reading a file")
        if result[0] == _NO_FILE:
            raise FileNotFoundError(2, os.strerror(2), path)
        return _checked(result, f"read {path}")

    def remove(self, *paths: str) -> None:
        if paths:
            names = b"\0".join(os.fsencode(self.path(path)) for path in paths)
            _checked(self.bash("xargs -0 rm -f --", names, label="rm"), f"remove {paths[0]}")

    def call(self, purpose: str, function: Callable[..., Any], *arguments: Any) -> Any:
        deployed = f"{self.path(self.site.workdir)}/agent/python"
        python = find_python(self.site, (3, 9), [deployed, "python3"])
        source = inspect.getsource(sys.modules[function.__module__])
        # The site's `setup` may print too, so the answer is the last line.
        source += f"\nimport json, sys\nprint('\\n' + json.dumps({function.__name__}(*json.load(sys.stdin))))"
        script = f'{as_in_a_block(self.site)}\n{python} && exec "$pq_python" -I -c {quote(source)}'
        outcome = self.bash(script, json.dumps(arguments).encode(), 10 * self.site.command_timeout, purpose)
        _checked(outcome, purpose)
        return json.loads(outcome[1].splitlines()[-1])

    def bash(
        self, script: str, stdin: bytes | None = None, timeout: float | None = None, label: str = "bash"
    ) -> tuple[int, bytes, bytes]:
        """Runs a script in the home folder on the site, and returns its exit status, stdout and stderr."""
        # Marks separate the script's output from that of start-up files, and its status from ssh's own 255.
        mark = f"pilotq-{os.urandom(8).hex()}"
        framed = f"cd; printf {mark}; printf {mark} >&2\n({script}\n)\nprintf '{mark}%d{mark}' $? >&2; printf {mark}"
        given, seconds = script_line(framed) + (stdin or b""), timeout or self.site.command_timeout

        def attempt() -> tuple[int, bytes, bytes]:
            argv = self.master.session_argv(READ_SCRIPT)
            _, stdout, stderr = execute(argv, given, seconds, label=f"{label} on {self.master.host}")
            output, errors = stdout.split(mark.encode()), stderr.split(mark.encode())
            if len(output) != 3 or len(errors) != 4:
                raise self.master.failure(b"".join(errors).decode(errors="replace"))
            return int(errors[2]), output[1], errors[1]

        try:
            return in_a_session(self.master, attempt)
        except SiteError as error:
            raise type(error)(str(error).replace(mark, "").rstrip(": ")) from None

    def _ask(self, script: str) -> str:
        if script not in self._answers:
            self._answers[script] = os.fsdecode(_checked(self.bash(script), f"run {script}")).removesuffix("\n")
        return self._answers[script]


def login(site: Site, home: Path) -> None:
    """Opens the persistent connection, with ssh's prompts on the caller's terminal."""
    if not site.ssh:
        raise BadInput(f"site {site.name} is not reached over ssh, so it needs no login")
    Master(site, home).open_on_terminal()


def logout(site: Site, home: Path) -> None:
    """Closes the persistent connection, if there is one."""
    if site.ssh:
        Master(site, home).close()


def in_a_session(master: Master, attempt: Callable[[], T]) -> T:
    """Calls a function that opens a session, once the connection is up and has room for it."""

    def connected() -> T:
        master.ensure()
        return attempt()

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(SessionsFull),
        wait=tenacity.wait_random_exponential(0.1, 2),
        stop=tenacity.stop_after_delay(master.site.command_timeout),
        reraise=True,
    )(connected)


def script_line(script: str) -> bytes:
    """Encodes a script as the one line that `READ_SCRIPT` reads. The rest of stdin is left for the script."""
    return os.fsencode(f"eval {quote(script)}\n")


def as_in_a_block(site: Site) -> str:
    """Returns shell lines that recreate a block's environment. A failing set-up is left for the blocks to report."""
    lines = [PROFILE] if site.setup else []
    lines += [f"export {name}={quote(value)}" for name, value in site.env.items()]
    if site.setup:
        setup = "\n".join(site.setup)
        lines.append(f"eval {quote(setup)} </dev/null >&2; set +eux")
    return "\n".join(lines)


def find_python(site: Site, oldest: tuple[int, int], others: Sequence[str]) -> str:
    """Returns a command that sets $pq_python to the first new enough Python of `site.python` and `others`, or fails."""
    candidates = " ".join(map(quote_path, [site.python, *others] if site.python else others))
    test = quote(f"import sys; sys.exit(sys.version_info < {oldest})")
    return (
        f'{{ for pq_python in {candidates} ""; do "$pq_python" -c {test} </dev/null &>/dev/null && break; done; '
        "[[ $pq_python ]]; }"
    )


def check_written(result: tuple[int, bytes, bytes], path: str) -> bytes:
    """Returns the output of a script that wrote in the workdir, or raises. The script must use the C locale."""
    try:
        return _checked(result, f"write {path}")
    except SiteError as error:
        if re.search(rb"Permission denied|Read-only file system|Not a directory|File exists", result[2]):
            raise SetupError(f"{error}; set workdir to a folder that you may write") from None
        raise


def _checked(result: tuple[int, bytes, bytes], action: str) -> bytes:
    status, stdout, stderr = result
    if status:
        raise SiteError(f"could not {action}: {Outcome(status, '', stderr.decode(errors='replace')).words()}")
    return stdout
