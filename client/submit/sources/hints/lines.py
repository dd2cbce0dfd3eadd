"""Refuses a script that was given as a file of jobs, in which each line runs in a shell of its own."""

import re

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
_IN_BACKGROUND = re.compile(r"[^&\\>]&")
_SHELL = re.compile(r"#!.*\b(?:ba|da|z|k)?sh\b")
_LONGEST_CHECKED = 1000
_LINES_OF_A_SCRIPT = 1000  # A script shows one of the lines that span others long before this.


class LineCheck:
    """Looks at the lines of a file of shell commands."""

    def __init__(self, name: str, first_line: str) -> None:
        self._advice = f"to run it as one job, write: -- bash {name}" if name != "stdin" else "join them with ;"
        self._prepared: str | None = None
        self._seen = 0
        if _SHELL.match(first_line):
            raise BadInput(
                f"{name} starts with #!, so it is a script; {self._advice}. "
                "For a job for each line, in no set order, remove the first line"
            )
        if first_line.startswith("#!"):
            raise BadInput(f"{name} is a program, and no list of commands; to run it as one job, write: -- ./{name}")

    def see(self, line: str, origin: str) -> None:
        self._seen += 1
        if line[-1] == "&" and _IN_BACKGROUND.fullmatch(line[-2:]):
            raise BadInput(f"{origin}: what a job leaves in the background is stopped as the job ends; remove the &")
        is_short = len(line) <= _LONGEST_CHECKED
        if is_short and self._seen <= _LINES_OF_A_SCRIPT and _SPANS_LINES.fullmatch(line):
            raise BadInput(f"{origin}: it needs the lines around it, but each line is a job; {self._advice}")
        if is_short and _PREPARES.fullmatch(line):
            self._prepared = self._prepared or origin
        elif self._prepared:
            raise BadInput(
                f"{self._prepared}: it has no effect on the lines after it, because each line is a job; "
                f"give it to --setup, or {self._advice}"
            )
