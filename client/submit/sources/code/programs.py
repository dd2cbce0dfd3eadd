"""Finds the words of a command that a program reads as code, such as the script of `bash -ec SCRIPT`."""

import os
import re
from collections.abc import Sequence
from enum import Enum, auto

from .gaps import GAP

_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "rbash")
_OTHER_SHELLS = re.compile(r"t?csh|fish|su|runuser|sg|flock|script|\$\{?(SHELL|BASH|0)\}?")
_JOINS_ITS_ARGUMENTS = ("ssh", "rsh", "watch")
# bash takes its long options with one dash too, and only before the short ones.
_LONG_OPTION = re.compile(
    r"--?(debug|debugger|dump-po-strings|dump-strings|help|login|noediting|noprofile|norc|posix|pretty-print"
    r"|restricted|verbose|version|(?P<takes_file>init-file|rcfile))"
)
# Each language has the option that is followed by its code.
_LANGUAGES = {
    re.compile(r"(python|pypy)[\d.]*"): re.compile(r"-[bBdEiIOPqsSuvx]*c"),
    re.compile(r"(perl|ruby)[\d.]*"): re.compile(r"-[a-z0-9]*[eE]"),
    re.compile(r"Rscript|R|julia|node|lua|octave|gnuplot"): re.compile(r"-[eEp]|--(eval|print)=?"),
    re.compile(r"matlab"): re.compile(r"-r|-batch"),
}
_SOURCE_FILE = re.compile(r".*\.(py|pl|rb|R|r|jl|m?js|lua|m|gp)")
_AWK = re.compile(r"[gmn]?awk")
_AWK_OPTION_WITH_VALUE = ("-v", "-F")
# These start the rest of their command line as it is.
_WRAPPERS = (
    *("env", "nice", "nohup", "time", "timeout", "stdbuf", "setsid", "ionice", "taskset", "numactl", "busybox"),
    *("srun", "mpiexec", "mpirun"),
)
_PASSED_OVER = re.compile(r"-.*|[A-Za-z_]\w*=.*|\d[\d.,:smhd-]*", re.S)
_CONTAINERS, _ENVIRONMENTS = ("apptainer", "singularity"), ("conda", "mamba", "micromamba")


class Role(Enum):
    SCRIPT = auto()  # A shell whose quoting is known certainly runs it.
    SCRIPT_FILE = auto()  # It stands where such a shell still reads options.
    MAYBE_SCRIPT = auto()  # Some shell may run it.
    OTHER_CODE = auto()  # It is in another language.


def code_words(words: Sequence[str]) -> dict[int, Role]:
    """Returns the roles by the words' positions. A placeholder stands in the words as `GAP`."""
    roles: dict[int, Role] = {}
    program = _program_position(words)
    for position, word in enumerate(words):
        name = os.path.basename(word)
        if position in roles:
            continue
        if name in _SHELLS:
            found = _of_shell(words, position, is_certain=position == program)
        elif _OTHER_SHELLS.fullmatch(name):
            found = dict.fromkeys(_after_option(words, position, re.compile(r"-\w*c|--command")), Role.MAYBE_SCRIPT)
        elif name in _JOINS_ITS_ARGUMENTS and position == program:
            found = dict.fromkeys(range(position + 1, len(words)), Role.MAYBE_SCRIPT)
        elif name == "env" and (split := _after_option(words, position, re.compile(r"-\w*S|--split-string"))):
            found = dict.fromkeys(range(split[0], len(words)), Role.MAYBE_SCRIPT)
        elif (GAP in name or name.startswith("$")) and position == program:
            scripts = _after_option(words, position, re.compile(r"-\w*c"))
            found = {at: Role.MAYBE_SCRIPT for at in scripts if words[at] != GAP}
        else:
            # A placeholder that is the whole code is meant to be code.
            found = {at: Role.OTHER_CODE for at in _of_language(words, position, name) if words[at] != GAP}
        roles = found | roles
    return roles


def stdin_role(words: Sequence[str]) -> Role | None:
    """Returns what the command takes its stdin for, if it reads its code from there."""
    program, *arguments = words[_program_position(words) :] or [""]
    name = os.path.basename(program)
    if name in _JOINS_ITS_ARGUMENTS or name in ("xargs", "parallel"):
        return Role.MAYBE_SCRIPT if {*_SHELLS, "parallel"} & {name, *map(os.path.basename, arguments)} else None
    is_from_stdin = all(word.startswith("-") for word in arguments) or arguments[0] in ("-", "-s", "/dev/stdin")
    if is_from_stdin and (name in _SHELLS or name in ("source", ".") or _OTHER_SHELLS.fullmatch(name)):
        return Role.MAYBE_SCRIPT
    return Role.OTHER_CODE if is_from_stdin and any(one.fullmatch(name) for one in _LANGUAGES) else None


def _program_position(words: Sequence[str]) -> int:
    """Returns the position of the first word that is neither a known wrapper nor one of its options."""
    position, operands = 0, 0
    while position < len(words):
        name, following = os.path.basename(words[position]), words[position + 1 : position + 3]
        if name in _CONTAINERS and following[:1] == ["exec"]:
            position, operands = position + 2, 1
        elif name in _ENVIRONMENTS and following in (["run", "-n"], ["run", "-p"]):
            position += 4
        elif name == "env" and following[:1] in (["-u"], ["-C"]):
            position += 3
        elif name in _WRAPPERS or (position and _PASSED_OVER.fullmatch(words[position])):
            position += 1
        elif operands:
            position, operands = position + 1, operands - 1
        else:
            break
    return position


def _of_shell(words: Sequence[str], shell: int, *, is_certain: bool) -> dict[int, Role]:
    position, has_script = shell + 1, False
    while position < len(words) and (option := _LONG_OPTION.fullmatch(words[position])):
        position += 2 if option["takes_file"] else 1
    while position < len(words) and words[position].startswith(("-", "+")):
        letters = words[position][1:]
        if words[position] in ("-", "--"):
            return {position + 1: Role.SCRIPT if is_certain else Role.MAYBE_SCRIPT} if has_script else {}
        # zsh and ksh read the rest of the word after `o` as its value, where bash and dash take the next word.
        is_ambiguous = "o" in letters[:-1] and os.path.basename(words[shell]) not in ("sh", "bash", "dash")
        if is_ambiguous or not re.fullmatch(r"[A-Za-z]*", letters):
            return dict.fromkeys(range(position, len(words)), Role.MAYBE_SCRIPT)
        has_script |= "c" in letters
        position += 1 + letters.count("o") + letters.count("O")
    if has_script:
        return {position: Role.SCRIPT if is_certain else Role.MAYBE_SCRIPT}
    return {position: Role.SCRIPT_FILE} if is_certain else {}


def _of_language(words: Sequence[str], position: int, name: str) -> list[int]:
    if _AWK.fullmatch(name):
        position += 1
        while position < len(words) and words[position].startswith("-"):
            if words[position].startswith("-f"):
                return []
            position += 2 if words[position] in _AWK_OPTION_WITH_VALUE else 1
        return [position] if position < len(words) else []
    option = next((option for program, option in _LANGUAGES.items() if program.fullmatch(name)), None)
    return _code_after_options(words, position + 1, option) if option else []


def _code_after_options(words: Sequence[str], first: int, option: re.Pattern[str]) -> list[int]:
    """The language's own options end at its first operand. A word that follows an option may be its value."""
    found: list[int] = []
    for position in range(first, len(words)):
        word, before = words[position], words[position - 1]
        if position in found:
            continue
        if option.fullmatch(word):
            found += [position + 1] if position + 1 < len(words) else []
        elif option.match(word):
            found.append(position)  # The code is joined to its option.
        elif (
            word in ("--", "-m")
            or _SOURCE_FILE.fullmatch(word)
            or (not word.startswith("-") and not before.startswith("-"))
        ):
            break
    return found


def _after_option(words: Sequence[str], program: int, option: re.Pattern[str]) -> list[int]:
    return [at + 1 for at in range(program + 1, len(words) - 1) if option.fullmatch(words[at])]
