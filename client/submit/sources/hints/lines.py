"""Finds a script that was given as a file of jobs, in which each line runs in a shell of its own."""

import re
from collections.abc import Callable

from .....config.errors import BadInput

# These lines only prepare for the lines after them.
_PREPARES = re.compile(
    r"(?:(?:cd|pushd|export|source|\.|set|ulimit|umask|shopt|alias|module (?:load|add|purge)|ml|spack load"
    r"|(?:conda|mamba|micromamba) activate) [^;&|<>]*"
    r"""|[A-Za-z_]\w*=(?>(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s;&|])*)(?:\s+#.*)?)"""
)
_SPANS_LINES = re.compile(
    r"""(?:do|done|then|fi|esac|\}|.*;\s*(?:do|then)|.*\(\)\s*\{|.*[^<]<<-?\s*['"]?[A-Za-z]\w*['"]?)"""
)
_SHELL = re.compile(r"#!.*\b(?:ba|da|z|k)?sh\b")
LINES_CHECKED, _LONGEST_CHECKED = 1000, 1000


class LineCheck:
    """Looks at the first lines of a file of shell commands."""

    def __init__(self, name: str, first_line: str, notify: Callable[[str], None]) -> None:
        self._notify, self._is_script = notify, first_line.startswith("#!")
        self._advice = f"to run it as one job, write: -- bash {name}" if name != "stdin" else "join them with ;"
        self._prepared: str | None = None
        self._has_noted = False
        if self._is_script and not _SHELL.match(first_line):
            raise BadInput(f"{name} is a program, and no list of commands; to run it as one job, write: -- ./{name}")
        if self._is_script:
            notify(f"{name} starts with #!, but each of its lines is a job, in no set order; {self._advice}")

    def see(self, line: str, origin: str) -> None:
        if len(line) > _LONGEST_CHECKED:
            return
        if _SPANS_LINES.fullmatch(line):
            raise BadInput(f"{origin}: it needs the lines around it, but each line is a job; {self._advice}")
        if self._prepared and not self._has_noted:
            problem = f"{self._prepared}: it has no effect on the lines after it, because each line is a job"
            if self._is_script:
                raise BadInput(f"{problem}; {self._advice}")
            self._note(f"{problem}; give it to --setup, or {self._advice}")
        if _PREPARES.fullmatch(line):
            self._prepared = origin
        if re.search(r"[^&\\>]&$", line):
            self._note(f"{origin}: what a job leaves in the background is stopped as the job ends; remove the &")

    def _note(self, text: str) -> None:
        if not self._has_noted:
            self._has_noted = True
            self._notify(text)
