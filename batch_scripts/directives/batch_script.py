"""Finds the directives in a batch script, and describes its jobs."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ...config import limits
from ...config.errors import BadInput
from .dialect import HOST, Dialect, Directive
from .registry import DIALECTS
from .request import Identity, Request

# Only the first form counts, as in the batch systems. The others are slips that would otherwise pass unnoticed.
DIRECTIVE = re.compile(r"#SBATCH(?=[ \t]|-|$)|(?:[ \t]*#PBS|#BSUB|#\$)(?=[ \t]*-[A-Za-z])")
_MISPLACED = re.compile(r"[ \t]+#(?:SBATCH|BSUB)[ \t]+-|#[ \t!](?:SBATCH|PBS|BSUB)[ \t]+-|#sbatch[ \t]+-")


class BatchScript(NamedTuple):
    text: str
    dialect: Dialect
    request: Request

    def stored(self, job: Identity) -> dict[str, Any]:
        """Returns what the agent needs, which a job's spec holds as `script`."""
        request = self.request
        variables = self.dialect.variables(request, job).items()
        stored = {"text": self.text, "lrm": self.dialect.lrm[0]}
        extras = {
            "shell": None if self.dialect.shell_yields and self.text.startswith("#!") else request.shell,
            "append": request.append,
            "unasked": request.unasked if self.dialect.has_steps else None,
            "whole": request.whole,
            "once": not request.may_requeue,
            "warning": request.warning and list(request.warning),
            "notes": request.notes,
        }
        return (
            stored
            | {"variables": {name: str(value) for name, value in variables if value is not None}}
            | {key: value for key, value in extras.items() if value}
        )

    def streams(self, job: Identity) -> dict[str, str]:
        """Returns the job's files, as its fields `stdin`, `stdout` and `stderr`."""
        request = self.request
        paths = {stream: self.dialect.path(request, stream, job) for stream in request.streams}
        if request.merged_into and (path := paths.get(request.merged_into) or paths.get("stdout")):
            paths |= {"stdout": path, "stderr": path}
        escaped = str.maketrans({"{": "{{", "}": "}}", HOST: "{host}"})
        return {stream: path.translate(escaped) for stream, path in paths.items()}


def has_directives(text: str) -> bool:
    return any(DIRECTIVE.match(line) for line in text.split("\n") if "#" in line)


def unmet_expectation(text: str, label: str, *, is_array: bool, is_read: bool = False) -> str | None:
    """Says what a script will lack. Unless it `is_read` for its directives, it is only a job's program."""
    if not has_directives(text) and re.search(r"(?m)^#\s*flux:", text):
        return f"the `# flux:` lines in {label} are not read; remove them, and use options such as --nodes instead"
    if not is_read and has_directives(text):
        return f"the directives in {label} apply only if it is given without --, as in `pilotq run {label}`"
    for dialect in DIALECTS.values():
        if found := re.search(
            rf"\b(?:{dialect.array_variables if is_array else '|'.join(dialect.index_variables)})\b", text
        ):
            advice = "give the script an array directive, and run it without --" if is_array else "add --array 1-N"
            return f"{label} reads {found[0]}, which its job won't have; {advice}"
    return None


def check_script(data: bytes, label: str) -> None:
    if len(data) > limits.SCRIPT_BYTES:
        raise BadInput(f"{label}: a batch script may have at most 512K; move its data into another file")
    if b"\0" in data:
        raise BadInput(f"{label}: a batch script must be text, and this holds a NUL character; save it as UTF-8")


def check_steps(script: BatchScript, label: str, *, spans_nodes_off_slurm: bool) -> None:
    """Refuses a script whose steps could not run."""
    for number, line in _lines(script.text) if script.dialect.has_steps else ():
        code = line.partition("#")[0]
        if found := re.search(r"(?<![\w$})./~-])/[\w./+-]*bin/srun\b", code):
            raise BadInput(f"{label}, line {number}: {found[0]} would not know the job's id; write just srun")
        if spans_nodes_off_slurm and re.search(r"(?:^|[\s;&|(`])srun\s", code):
            raise BadInput(
                f"{label}, line {number}: srun can reach other nodes only on a Slurm site; "
                "run the script on one, or start the tasks with mpiexec"
            )


def script_text(data: bytes) -> str:
    """Returns the text without what an editor on Windows adds. Other bytes stay as they are, in any encoding."""
    text = data.decode("utf-8-sig", "surrogateescape")
    return re.sub(r"\r\n?", "\n", text) if "\r" in text.partition("\n")[0] else text


def read_script(text: str, label: str, environ: Mapping[str, str]) -> BatchScript:
    """Reads a script that has directives."""
    markers = {match[0].lstrip() for line in text.split("\n") if (match := DIRECTIVE.match(line))}
    dialect = next(dialect for dialect in DIALECTS.values() if dialect.marker in markers)
    directives, notes = find_directives(text, label, dialect)
    request = dialect.request(directives, environ)
    request.name = request.name or os.path.basename(label)
    request.notes += notes
    if request.cwd == "~" and not re.search(r"_O_WORKDIR\b", text):
        request.notes.append(f"{label} starts in your home folder, as it would under qsub; `--cwd .` starts it here")
    return BatchScript(text, dialect, request)


def find_directives(text: str, label: str, dialect: Dialect) -> tuple[list[Directive], list[str]]:
    """Returns the directives that count, and a note for each line that only looks like one."""
    directives, notes, below_command = [], [], False
    for number, line in _lines(text):
        origin, match = f"{label}, line {number}", DIRECTIVE.match(line)
        if not match:
            if _MISPLACED.match(line) and not below_command:
                notes.append(f"{origin}: this is only a comment; a directive starts its line with {dialect.marker}")
            below_command |= line.strip()[:1] not in ("", "#")
        elif (marker := match[0].lstrip()) != dialect.marker:
            notes.append(f"{origin}: {marker} does not apply: the script is read by its {dialect.marker} lines")
        elif below_command and not dialect.reads_whole_script:
            name = re.split(r"[\s=]", line[match.end() :].strip())[0]
            notes.append(f"{origin}: {name} does not apply: directives count only above the first command")
        else:
            directives.append(Directive(origin, _words(line[match.end() :], origin)))
    return directives, notes


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """PBS lets a directive go on in the next line."""
    lines = enumerate(text.split("\n"), 1)
    for number, line in lines:
        while line.lstrip().startswith("#PBS") and line.endswith("\\"):
            line = line[:-1] + next(lines, (0, ""))[1].strip()
        yield number, line


def _words(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text, comments=True)
    except ValueError:
        raise BadInput(f"{origin}: a quote is not closed, or the line ends in a backslash") from None
