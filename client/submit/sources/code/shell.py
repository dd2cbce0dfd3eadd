"""Reads a shell script far enough to know how each of its gaps is quoted.

It follows only what bash and dash read alike. From the first thing that it can't follow, only plain values are allowed.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from .gaps import GAP, Allowed, Gap, Quoting
from .programs import Role, code_words, stdin_role

_TOKEN = re.compile(
    r"""(?P<blank>[ \t]+|(?<!\S)\\\n)
    |(?P<comment>(?<![^\s;&])\#[^\n]*)
    |(?P<arithmetic>\$?\(\()
    |(?P<heredoc><<-?[ \t]*(?P<quote>['"]?)\\?(?P<delimiter>[\w.-]+)(?P=quote)(?![^\s;&|<>)]))
    |(?P<unknown><<(?!<)|\\\n|(?<=[()|<>])\#)
    |(?P<redirection>(?:<<<|&?>>|&>|[<>][&|]?|<>)(?!\())
    |(?P<process>[<>]\()
    |(?P<separator>[\n;&|()])
    |(?P<single>'[^']*')
    |(?P<double>\$?")
    |(?P<test>(?<![^\s;&|(])\[\[?(?=\s))
    |(?P<opaque>\$'(?:[^'\\]|\\[^'])*'|\[(?:[^\]\s'"`\\$()<>;&|]|\$\w)*\])
    |(?P<expansion>[$`\\])
    |(?P<text>[^'\[])""",
    re.X,
)
_EXPANSION = re.compile(
    r"""(?P<arithmetic>\$\(\()
    |(?P<command>\$\()
    |(?P<opaque>`(?:[^`\\]|\\.)*`|\$\{(?:[^{}'"`\\()\n]|\{\w+\})*\}|\\\x00)
    |(?P<text>\\[^\n]|(?<=\s)\\\n|\$[$#?]|\$(?![{\['\\]))""",
    re.X | re.S,
)
_AFTER_NAME = re.compile(r"\$(?:[A-Za-z_]\w*)?\Z")
_AFTER_ESCAPE = re.compile(r"\\(?:[xuU0-7]\w{0,7})?\Z")
_DELIMITER = re.compile(r"""<<-?[ \t]*['"\\]?([^\s'";&|<>)]+)""")
_BEFORE_PROGRAM = re.compile(
    r"if|then|else|elif|do|while|until|!|\{|time|command|builtin|exec|-\w*|\d|[A-Za-z_]\w*\+?=.*", re.S
)
# These run their arguments, or take them as names, in which a subscript may hold a command.
_EVALUATING = (
    *("eval", "trap", "let", "read", "unset", "mapfile", "readarray", "getopts", "wait", "compgen", "complete"),
    *("bind", "fc"),
)
_DECLARING = ("export", "declare", "typeset", "local", "readonly")
_ALLOWED_IN = {Role.SCRIPT: Allowed.PLAIN, Role.MAYBE_SCRIPT: Allowed.PLAIN, Role.OTHER_CODE: Allowed.INERT}
# bash calculates in these, also with the values of the variables that they name.
_CALCULATION = re.compile(r"\(\(.*?\)\)|\[\[[^\n]*? -(?:eq|ne|[lg][te]) .*?\]\]|\blet [^;\n]*|-\w*i [^;\n]*", re.S)
_SUBSCRIPT = re.compile(r"\$\{\w+(?:\[(?![@*]\])|:(?![-=?+]))|\$\[|\w\[[^\]]*\]\+?=")
_ASSIGNMENT = re.compile(r"""(?<![^\s;&|(])([A-Za-z_]\w*)=(["']?)(\0)\2(?![^\s;&|)])""")
_COMPARISONS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_LONGEST_NAME = 300


class _Lost(Exception):
    """The reader has met something that it can't follow."""


@dataclass
class _Word:
    text: str = ""  # Its quotes are left out.
    gaps: list[Gap] = field(default_factory=list)  # Those of a command inside it are left out.
    redirection: str = ""  # It is the target of this.
    may_hold_value: bool = False  # It expands something that a gap's value may have been put into.


def script_gaps(script: str) -> list[Gap]:
    """Returns a gap for each `GAP` in the script."""
    reader = _Reader(script)
    try:
        reader.commands()
    except (_Lost, RecursionError):
        reader.give_up()
    _restrict_calculated(script, reader.gaps)
    return list(reader.gaps.values())


def _restrict_calculated(script: str, gaps: dict[int, Gap]) -> None:
    """A value may reach a calculation by way of a variable."""
    calculations = " ".join(re.sub(r"\$\((?!\()[^)]*\)", "", text) for text in _CALCULATION.findall(script))
    if _SUBSCRIPT.search(script) or re.search(r"\(\(|\[\[|\blet |\b(declare|typeset|local) +-\w*i", script):
        for gap in gaps.values():
            gap.restrict(Allowed.NO_SUBSCRIPT)
    for found in re.finditer(r"\(\((?:(?!\)\))[^$`])*\)\)", script):  # The reader may not have got there.
        for position in gaps.keys() & range(*found.span()):
            gaps[position].restrict(Allowed.DIGITS if script.endswith("10#", 0, position) else Allowed.NUMBER)
    for assignment in _ASSIGNMENT.finditer(script):
        if re.search(rf"(?<![\w#$-])(\$\{{?)?{assignment[1]}\b", calculations.replace("10#${", "10#$")):
            gaps[assignment.start(3)].restrict(Allowed.NO_LEADING_ZERO)


class _Reader:
    def __init__(self, script: str) -> None:
        self._script, self._position = script, 0
        self.gaps = {found.start(): Gap() for found in re.finditer(GAP, script)}
        self._heredocs: list[re.Match[str]] = []
        self._written: set[str] = set()  # The script redirects output to these files.
        self._unfinished: list[int] = []  # Each command that is being read starts at one of these positions.

    def give_up(self) -> None:
        self._opaque(min(self._unfinished, default=0), len(self._script))

    def commands(self, *, is_nested: bool = False) -> None:
        """Reads up to the end, or to the `)` of a command substitution."""
        words, depth, in_array, is_piped = [_Word()], 0, False, False
        self._unfinished.append(self._position)
        while self._position < len(self._script):
            token = self._take(_TOKEN)
            kind, word = token.lastgroup, words[-1]
            if kind == "unknown" or (is_nested and kind == "heredoc") or (in_array and token[0].startswith("[")):
                raise _Lost
            if kind == "separator":
                in_array = token[0] != ")" and (in_array or (token[0] == "(" and word.text.endswith("=")))
                depth += (token[0] == "(") - (token[0] == ")")
                self._end_command(words, is_nested=is_nested, is_piped=is_piped)
                is_piped = token[0] == "|" or (is_piped and not words[0].text)
                if is_nested and depth < 0:
                    self._unfinished.pop()
                    return
                if token[0] == "\n":
                    self._skip_heredocs(is_nested=is_nested)
                words = [_Word()]
            elif kind == "blank":
                words += [_Word()] if word.text else []
            elif kind == "redirection":
                words.append(_Word(redirection=token[0]))
            elif kind == "heredoc":
                self._heredocs.append(token)
            elif kind == "comment":
                self._opaque(*token.span())
            else:
                self._extend(word, token)
        if is_nested:
            raise _Lost
        self._end_command(words, is_nested=False, is_piped=is_piped)

    def _extend(self, word: _Word, token: re.Match[str]) -> None:
        match token.lastgroup:
            case "arithmetic":
                self._arithmetic()
            case "process":
                self._nested(word)
            case "double":
                self._double_quoted(word)
            case "expansion":
                self._position = token.start()
                self._expansion(word)
            case "opaque":
                self._opaque(*token.span())
                word.text += token[0].replace(GAP, "")
            case "single":
                for position in self._positions(*token.span()):
                    self._add_gap(word, position, Quoting.SINGLE)
                word.text += token[0][1:-1]
            case _:
                if token[0] == GAP:
                    self._add_gap(word, token.start(), self._word_quoting(token.start()))
                word.text += token[0]
        word.text = word.text or "''"

    def _word_quoting(self, position: int) -> Quoting:
        # A script that starts with a dash would be an option, and digits before `>` would be a descriptor.
        is_first = position == 0
        is_before_redirection = re.compile(r"[\d\0]*[<>]").match(self._script, position + 1)
        return Quoting.ALWAYS if is_first or is_before_redirection or self._follows_name(position) else Quoting.WORD

    def _double_quoted(self, word: _Word) -> None:
        while (letter := self._next_letter()) != '"':
            if letter in "$`\\" and not self._script.startswith("$'", self._position):
                self._expansion(word)
                continue
            if letter == GAP:
                quoting = Quoting.DOUBLE_AFTER_NAME if self._follows_name(self._position) else Quoting.DOUBLE
                self._add_gap(word, self._position, quoting)
            word.text += letter
            self._position += 1
        self._position += 1

    def _arithmetic(self) -> None:
        depth = 2
        while depth:
            letter = self._next_letter()
            if letter in "'\"\\":
                raise _Lost
            if letter in "$`":
                self._expansion(_Word())
                continue
            if letter == GAP:
                self._opaque(self._position, self._position + 1)
                is_decimal = self._script.endswith("10#", 0, self._position)
                self.gaps[self._position].restrict(Allowed.DIGITS if is_decimal else Allowed.NUMBER)
            depth += (letter == "(") - (letter == ")")
            self._position += 1
        if not self._script.endswith("))", 0, self._position):
            raise _Lost

    def _expansion(self, word: _Word) -> None:
        token = self._take(_EXPANSION)
        if token.lastgroup == "arithmetic":
            self._arithmetic()
        elif token.lastgroup == "command":
            self._nested(word)
        elif token.lastgroup == "opaque":
            self._opaque(*token.span())
        word.may_hold_value |= token[0] == "$" or token[0].startswith(("${", "`"))
        word.text += token[0].removeprefix("\\").replace(GAP, "")

    def _nested(self, word: _Word) -> None:
        start = self._position
        self.commands(is_nested=True)
        word.may_hold_value |= not {GAP, "$"}.isdisjoint(self._script[start : self._position])

    def _skip_heredocs(self, *, is_nested: bool) -> None:
        for heredoc in self._heredocs:
            tabs = r"\t*" if heredoc[0].startswith("<<-") else ""
            end = re.compile(rf"^{tabs}{re.escape(heredoc['delimiter'])}$", re.M).search(self._script, self._position)
            if is_nested or not end or "\\\n" in self._script[self._position : end.start()]:
                raise _Lost
            self._opaque(self._position, end.end())
            self._position = end.end()
        self._heredocs = []

    def _end_command(self, words: Sequence[_Word], *, is_nested: bool, is_piped: bool) -> None:
        for word in words:
            if ">" in word.redirection:
                self._written.add(word.text.removeprefix("./"))
            if word.redirection == ">&":  # bash expands this one's target twice.
                _restrict(word, Allowed.PLAIN)
        arguments = [word for word in words if word.text and not word.redirection]
        in_condition = "[[" in self._script[: self._position]
        if in_condition and {"[", "test"}.isdisjoint(word.text for word in arguments[:2]):
            _restrict_condition(arguments)
        while arguments and _BEFORE_PROGRAM.fullmatch(arguments[0].text):
            del arguments[0]
        texts = [word.text for word in arguments]
        # The patterns of `case` end in a `)` that closes nothing.
        if texts[:1] == ["alias"] or (is_nested and "case" in texts):
            raise _Lost
        for position, word in enumerate(arguments):
            if allowed := _allowed_as_argument(texts, position):
                _restrict(word, allowed)
            if texts[0] in ("eval", "trap") and word.may_hold_value:
                self._restrict_all(Allowed.PLAIN)
        for position, role in code_words(texts).items():
            if position < len(arguments):
                self._take_as_code(arguments[position], role)
        if texts[:1] in (["source"], ["."]) and len(arguments) > 1:
            self._take_as_code(arguments[1], Role.SCRIPT_FILE)
        is_fed = is_piped or any(word.redirection in ("<", "<<<") for word in words)
        if is_fed and (role_of_stdin := stdin_role(texts)):
            self._restrict_all(_ALLOWED_IN[role_of_stdin])
        self._unfinished[-1] = self._position

    def _take_as_code(self, word: _Word, role: Role) -> None:
        """Where code is put together from variables or files, any of the script's values may end up in it."""
        if role is not Role.SCRIPT_FILE:
            _restrict(word, _ALLOWED_IN[role])
            if word.may_hold_value:
                self._restrict_all(_ALLOWED_IN[role])
        elif word.text.removeprefix("./") in self._written or (word.text == "''" and word.may_hold_value):
            self._restrict_all(Allowed.PLAIN)

    def _restrict_all(self, allowed: Allowed) -> None:
        for gap in self.gaps.values():
            gap.restrict(allowed)

    def _opaque(self, start: int, end: int) -> None:
        """How the gaps in this span are quoted is not known. A plain value needs no quotes."""
        for position in self._positions(start, end):
            gap = self.gaps[position]
            if gap.quoting is Quoting.NONE and (self._follows_name(position) or self._follows_escape(position)):
                gap.restrict(Allowed.NOTHING)
            gap.restrict(Allowed.PLAIN)
            line = self._script[:position].rpartition("\n")[2] + self._script[position:].partition("\n")[0]
            form = re.escape(line.lstrip("\t")).replace(GAP, ".*")
            gap.delimiters = tuple(word for word in _DELIMITER.findall(self._script) if re.fullmatch(form, word))

    def _add_gap(self, word: _Word, position: int, quoting: Quoting) -> None:
        self.gaps[position].quoting = quoting
        word.gaps.append(self.gaps[position])

    def _positions(self, start: int, end: int) -> list[int]:
        return [position for position in self.gaps if start <= position < end]

    def _follows_name(self, position: int) -> bool:
        return bool(_AFTER_NAME.search(self._script, max(position - _LONGEST_NAME, 0), position))

    def _follows_escape(self, position: int) -> bool:
        return bool(_AFTER_ESCAPE.search(self._script, max(position - _LONGEST_NAME, 0), position))

    def _next_letter(self) -> str:
        if self._position >= len(self._script):
            raise _Lost
        return self._script[self._position]

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if not (token := pattern.match(self._script, self._position)):
            raise _Lost
        self._position = token.end()
        return token


def _restrict_condition(words: Sequence[_Word]) -> None:
    """Inside `[[ ]]`, bash calculates with what it compares as numbers, and with the subscript of a name."""
    for left, right in itertools.pairwise(words):
        if left.text in _COMPARISONS or right.text in _COMPARISONS:
            _restrict(left, Allowed.NUMBER)
            _restrict(right, Allowed.NUMBER)
        elif left.text == "-v" and words[0].text in ("-v", "[[", "!", "if", "elif", "while", "until"):
            _restrict(right, Allowed.PLAIN)


def _allowed_as_argument(words: Sequence[str], position: int) -> Allowed | None:
    program = words[0]
    if program == "let":
        return Allowed.NUMBER
    if program in _DECLARING:
        if not re.match(r"\w+=", words[position]) or any(word.startswith("-") for word in words):
            return Allowed.PLAIN
        return None if program == "export" else Allowed.NO_SUBSCRIPT
    if program in ("printf", "test", "["):
        return Allowed.PLAIN if words[position - 1] == "-v" else None
    return Allowed.PLAIN if program in _EVALUATING else None


def _restrict(word: _Word, allowed: Allowed) -> None:
    for gap in word.gaps:
        gap.restrict(allowed)
