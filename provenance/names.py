"""Finds the words of a command that may name files. It does no I/O."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple


class Use(IntEnum):
    """What a command does with a word. Of several uses of one file, the highest counts."""

    GLOB = 0
    PROGRAM = 1
    READ = 2
    UNKNOWN = 3
    WRITE = 4
    APPEND = 5


class Name(NamedTuple):
    use: Use
    word: str
    folder: str = ""  # The command has changed to this folder, which may be relative.


Variables = Callable[[str], str | None]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh"))
_INTERPRETERS = re.compile(r"(python|pypy|perl|ruby|julia|node|lua|Rscript|octave|(ba|da|z|k|t?c)?sh)[\d.]*|source|\.")
# These change no file that they are given.
_READERS = _words("cat zcat wc grep egrep zgrep head tail cut paste join comm diff cmp md5sum sha1sum sha256sum nl tac")
_HARMLESS = _READERS | _words("sleep mkdir date hostname module")
_WRAPPERS = _words("env time nice nohup timeout exec command stdbuf srun mpirun mpiexec xargs")
_KEYWORDS = _words("if then else elif do while until ! {")
_BUILT_IN = _words("echo printf test [ true false pwd kill cd for case export set exit : read")
_IS_PLAIN = re.compile(r"[\w./+][\w./+-]*").fullmatch
_PIECES = re.compile(r"""[^\s=,:@;'"()\[\]{}<>|&]+""")
_QUOTED_PIECES = re.compile(r"""'([^'\n]* [^'\n]*)'|"([^"\n]* [^"\n]*)\"""")
_TOKENS = re.compile(
    r"""\#[^\n]*|\$?\(\([^\n]*?\)\)|\\\n|\*\)
    |(?P<operator>\d*>>|\d*>\|?|<<<|<<|<|[\n;&|()`]|\$\()
    |(?P<word>(?:[^\s'"\\;&|<>()`$]|\$(?!\()|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)""",
    re.X | re.S,
)
_WORD_PARTS = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^'"\\]+)""", re.S)
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}$]*))?\})")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=")
_BRACES = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")
_LONGEST = 4096
_DEEPEST, _MOST_TURNS = 3, 1000


def command_names(command: str | Sequence[str], variables: Variables) -> list[Name]:
    if isinstance(command, str):
        return _Script(variables).read(command)
    return list(_of_words([_Word(word) for word in command], _Script(variables)))


class _Word(NamedTuple):
    text: str
    is_glob: bool = False


class _Script:
    """Follows a shell's text only as far as simple assignments and `cd`. Whatever it gets wrong names no file."""

    def __init__(self, variables: Variables, depth: int = 0) -> None:
        self._variables, self._depth = variables, depth
        self._assigned: dict[str, str] = {}
        self._loops: dict[str, list[_Word]] = {}
        self.folder = ""
        self.has_written = False  # A program has run that may have made any of the files that are named from now on.

    def surely(self, use: Use) -> Use:
        return Use.UNKNOWN if self.has_written else use

    def inner(self, text: str, arguments: Sequence[str] = ()) -> list[Name]:
        if self._depth >= _DEEPEST:
            return []
        script = _Script(self._value, self._depth + 1)
        script.folder, script._assigned = self.folder, {str(number): word for number, word in enumerate(arguments)}
        script.has_written = self.has_written
        return script.read(text)

    def read(self, text: str) -> list[Name]:
        names: list[Name] = []
        words: list[_Word] = []
        redirection = ""
        for operator, raw in (*_tokens(text), (";", "")):
            if not raw and ("<" in operator or ">" in operator):
                redirection = operator
            elif not raw:
                names += self._command(words)
                words, redirection = [], ""
            elif redirection:
                use = Use.APPEND if ">>" in redirection else Use.WRITE if ">" in redirection else self.surely(Use.READ)
                names += (Name(use, word.text, self.folder) for word in self._expanded(raw) if "<<" not in redirection)
                redirection = ""
            else:
                names += (name for inner in re.findall(r"\$\((.*)\)", raw) for name in self.inner(inner))
                words += self._expanded(raw)
        return names

    def _command(self, words: list[_Word]) -> list[Name]:
        names = list(_of_words(words, self, in_shell=True))
        for word in words[1:] if words and words[0].text in ("export", "local", "readonly") else words:
            if not (assignment := _ASSIGNMENT.match(word.text)):
                break
            self._assigned[assignment[1]] = word.text[assignment.end() :]
        if [word.text for word in words[:3:2]] == ["for", "in"]:
            self._loops[words[1].text] = words[3:_MOST_TURNS]
        if len(words) > 1 and words[0].text in ("cd", "pushd"):
            self.folder = os.path.join(self.folder, words[-1].text)
        return names

    def _expanded(self, raw: str) -> list[_Word]:
        """A word with a loop's variable stands for one word in each turn."""
        looped = next((name for found in _VARIABLE.findall(raw) for name in found[:2] if name in self._loops), None)
        if not looped:
            return self._expanded_once(raw)
        words = []
        for value, is_glob in self._loops[looped]:
            self._assigned[looped] = value
            words += [] if is_glob else self._expanded_once(raw)
        return words or [_Word(raw)]

    def _expanded_once(self, raw: str) -> list[_Word]:
        text, is_glob = "", False
        for single, double, escaped, bare in _WORD_PARTS.findall(raw):
            expanded = _VARIABLE.sub(self._substitute, double or bare) if "$" in raw else double or bare
            is_glob |= bool(bare) and any(letter in expanded for letter in "*?[") and raw not in ("[", "[[")
            text += single or escaped or expanded
        if raw.startswith("~") and (text == "~" or text.startswith("~/")):
            text = (self._value("HOME") or "~") + text[1:]
        if "{" in raw and (braces := _BRACES.search(text)):
            before, after = text[: braces.start()], text[braces.end() :]
            return [_Word(text), *(_Word(before + choice + after, is_glob) for choice in braces[1].split(","))]
        return [_Word(text, is_glob and "$" not in text)]

    def _substitute(self, match: re.Match[str]) -> str:
        return self._value(match[1] or match[2]) or match[3] or match[0]

    def _value(self, name: str) -> str | None:
        return self._assigned[name] if name in self._assigned else self._variables(name)


@functools.lru_cache(maxsize=16)
def _tokens(text: str) -> list[tuple[str, str]]:
    return [token for token in _TOKENS.findall(text) if any(token)]


def _of_words(words: Sequence[_Word], script: _Script, *, in_shell: bool = False) -> Iterator[Name]:
    """Takes one simple command."""
    program, wants_program, wants_script, before = "", True, False, ""
    for position, (text, is_glob) in enumerate(words):
        use, is_option = Use.UNKNOWN, text.startswith("-")
        if program in _SHELLS and re.fullmatch(r"-[a-z]*c", before):
            yield from script.inner(text, [word.text for word in words[position + 1 :]])
            wants_script, before = False, ""
            continue
        if wants_program and text in _KEYWORDS:
            continue
        if wants_program and not (is_option or _ASSIGNMENT.match(text) or (program and text[:1].isdigit())):
            program = os.path.basename(text)
            wants_program, wants_script = program in _WRAPPERS, bool(_INTERPRETERS.fullmatch(program))
            if not (in_shell and text in _BUILT_IN):
                yield Name(script.surely(Use.PROGRAM) if "/" in text else Use.PROGRAM, text, script.folder)
            continue
        if wants_script and before == "-m":
            module, wants_script = text.replace(".", "/"), False
            yield from (Name(Use.READ, module + end, script.folder) for end in (".py", "/__main__.py"))
        elif wants_script and not is_option:
            use, wants_script = Use.READ, False
        elif program in _READERS:
            use = script.surely(Use.READ)
        elif program == "tee" and not is_option:
            use = Use.APPEND if any(word.text in ("-a", "--append") for word in words) else Use.WRITE
        if is_glob:
            yield Name(Use.GLOB, text, script.folder)
        elif len(text) < _LONGEST and not is_option:
            yield Name(use, text, script.folder)
        if not (is_glob or _IS_PLAIN(text)):
            yield from (Name(Use.UNKNOWN, piece, script.folder) for piece in _pieces(text))
        before = text
    script.has_written |= bool(program) and program not in _HARMLESS and program not in _BUILT_IN


def _pieces(text: str) -> set[str]:
    """Returns the parts of a word such as `--in=a.txt,b.txt`, `-Iconf.ini`, or another language's code."""
    quoted = itertools.chain.from_iterable(_QUOTED_PIECES.findall(text))
    pieces = {*_PIECES.findall(text), *quoted, text.partition("=")[2], text[2:] if re.match(r"-\w.*\.", text) else ""}
    return {piece for piece in pieces - {text} if 0 < len(piece) < _LONGEST and not piece.startswith("-")}
