"""Writes the reference of the commands and of the Python names. Run it as `python docs/generate.py`.

It keeps each page's introduction, and replaces all that follows the marker.
"""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import click

import pilotq
from pilotq.cli.main import pilotq as command_line
from pilotq.executor.future import CallFuture

REFERENCE = Path(__file__).parent / "reference"
MARKER = "<!-- `python docs/generate.py` writes the rest of this page from the source code. Make changes there. -->"

_WIDTH = 120
_NEVER_CONSTRUCTED = (pilotq.Batch, pilotq.Result, CallFuture)  # Users get these only from other calls.
_FUTURE_METHODS = ("progress", "kill", "stdout", "stderr")  # The others are those of every future, or are internal.
_LITERAL = re.compile(
    r"""`[^`]*`|'[^'\s]*[*{][^'\s]*'|"-\w+"|(?<![\w-])--?[a-zA-Z][\w-]*|\{[^{}\s]*\}|\$\w+|([*<\\])"""
)


def pages() -> dict[Path, str]:
    """Returns the text that each page should have."""
    parts = {"commands.md": command_reference(command_line), "python.md": python_reference()}
    return {REFERENCE / name: _page(REFERENCE / name, paragraphs) for name, paragraphs in parts.items()}


def _page(path: Path, paragraphs: Iterator[str]) -> str:
    introduction = path.read_text(encoding="utf-8").partition(MARKER)[0].rstrip()
    return "\n\n".join([introduction, MARKER, *paragraphs]) + "\n"


def command_reference(root: click.Command) -> Iterator[str]:
    yield from _command(click.Context(root, info_name="pilotq"), {})


def _command(context: click.Context, described: dict[tuple[str, str], str]) -> Iterator[str]:
    """click's own help is not used, because its layout depends on the terminal and on click's version."""
    command, path = context.command, context.command_path
    yield f"{'###' if context.parent else '##'} {path}"
    yield _code("text", " ".join(["Usage:", path, *command.collect_usage_pieces(context)]))
    yield from _paragraphs(command.help)
    if options := [one for one in command.params if isinstance(one, click.Option) and not one.hidden]:
        yield from _options([_option(one, context) for one in options], path, described)
    if children := list(_subcommands(context)):
        yield f"Its commands are {', '.join(_link(child.command_path, child.info_name) for child in children)}."
    for child in children:
        yield from _command(child, described)


def _options(rows: list[tuple[str, str]], path: str, described: dict[tuple[str, str], str]) -> Iterator[str]:
    """An option is described once. `described` has the command where that is, and gets the new ones."""
    by_command: dict[str, list[tuple[str, str]]] = {}
    for row in rows:
        by_command.setdefault(described.setdefault(row, path), []).append(row)
    if own := by_command.pop(path, None):
        yield _table("Option", own)
    by_command.pop("pilotq", None)  # The page's introduction says that every command takes these.
    for other, shared in by_command.items():
        flags = ", ".join(re.findall(r"`--?[^\s`]+", flags)[-1] + "`" for flags, _ in shared)
        yield f"As {_link(other, other.split()[-1])} does, it takes {flags}."


def _subcommands(context: click.Context) -> Iterator[click.Context]:
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if (command := group.get_command(context, name)) and not command.hidden:
                yield click.Context(command, parent=context, info_name=name)


def _link(path: str, name: str | None) -> str:
    return f"[`{name}`](#{path.replace(' ', '-')})"


def _option(option: click.Option, context: click.Context) -> tuple[str, str]:
    flags = [*option.opts, *option.secondary_opts]
    if not (option.is_flag or option.count):
        flags[-1] += " " + re.sub(r"^\[(.*)\]$", r"\1", option.make_metavar(context))
    text = re.sub(r"\[default: (.*)\]", r"The default is \1.", option.help or "")
    if option.show_default:
        text += f" The default is `{option.show_default if isinstance(option.show_default, str) else option.default}`."
    # Markdown renderers disagree on a pipe inside code in a table, so alternatives are written apart.
    return ", ".join(f"`{flag}`".replace("|", "` or `") for flag in flags), _markdown(text)


def python_reference() -> Iterator[str]:
    for name in pilotq.__all__:
        value = getattr(pilotq, name)
        if inspect.isclass(value):
            yield from _class(value)
        elif inspect.isfunction(value):
            yield from _function("##", name, value)
        else:
            yield f"## `{name}`"  # The value is left out, or each release would change the page.
            yield f"`pilotq.{name}` is a `{type(value).__name__}`."
        if value is pilotq.Executor:
            yield from _class(CallFuture, only=_FUTURE_METHODS)


def _class(cls: type, only: Collection[str] | None = None) -> Iterator[str]:
    name, own = cls.__name__, [base for base in reversed(cls.__mro__) if _is_ours(base)]
    members = {key: value for base in own for key, value in vars(base).items()}
    yield f"## {name}"
    if cls not in _NEVER_CONSTRUCTED and "__init__" in members:
        yield _code("python", _signature(name, members["__init__"], _fields(cls), returns=False))
    yield from _paragraphs(ast.get_docstring(_parse(cls)[1]))
    if bases := [_public_name(base) for base in _public_bases(cls)]:
        yield f"It is a subclass of {' and '.join(f'`{base}`' for base in bases)}."
    if cls in _NEVER_CONSTRUCTED and (fields := _fields(cls)):
        yield "It has these attributes:"
        yield _code("python", "\n".join(f"{key}: {kind}" for key, kind in fields.items()))
    for key, member in members.items():
        if key.startswith("_") or (only is not None and key not in only):
            continue
        if isinstance(member, property):
            yield f"### {name}.{key}"
            yield from _paragraphs(member.__doc__)
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            yield from _function("###", f"{name}.{key}", function)
    for key, text in _described_attributes(cls):
        yield f"### {name}.{key}"
        yield from _paragraphs(text)


def _is_ours(cls: type) -> bool:
    return cls.__module__.partition(".")[0] == "pilotq"


def _public_bases(cls: type) -> Iterator[type]:
    for base in cls.__bases__:
        if _is_ours(base) and base.__name__ not in pilotq.__all__:
            yield from _public_bases(base)
        elif base.__module__ != "typing" and base is not object:
            yield base


def _public_name(cls: type) -> str:
    module = cls.__module__.partition("._")[0]
    return cls.__name__ if _is_ours(cls) or module == "builtins" else f"{module}.{cls.__name__}"


def _function(level: str, title: str, function: Any) -> Iterator[str]:
    yield f"{level} {title}"
    yield _code("python", _signature(function.__name__, function, {}))
    yield from _paragraphs(function.__doc__)


def _signature(name: str, function: Any, fields: dict[str, str], *, returns: bool = True) -> str:
    """Annotations are copied from the source, because each version of Python prints them differently."""
    kinds, result = fields, ""
    if not fields:  # A dataclass's constructor has no source.
        source, node = _parse(function)
        arguments = [one for one in ast.walk(node.args) if isinstance(one, ast.arg)]
        kinds = {one.arg: _text(source, one.annotation) for one in arguments if one.annotation}
        result = f" -> {_text(source, node.returns)}" if returns and node.returns else ""
    words, before = [], None
    for key, one in inspect.signature(function).parameters.items():
        if key in ("self", "cls"):
            continue
        if before is one.POSITIONAL_ONLY and one.kind is not before:
            words.append("/")
        if one.kind is one.KEYWORD_ONLY and before not in (one.KEYWORD_ONLY, one.VAR_POSITIONAL):
            words.append("*")
        stars = "*" if one.kind is one.VAR_POSITIONAL else "**" if one.kind is one.VAR_KEYWORD else ""
        default = "" if one.default is one.empty else f" = {one.default!r}"
        words.append(stars + key + (f": {kinds[key]}" if key in kinds else "") + default)
        before = one.kind
    words += ["/"] * (before is inspect.Parameter.POSITIONAL_ONLY)
    if len(line := f"{name}({', '.join(words)}){result}") <= _WIDTH:
        return line
    return "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){result}"])


def _fields(cls: type) -> dict[str, str]:
    if not dataclasses.is_dataclass(cls):
        return {}
    source, node = _parse(cls)
    declared = (one for one in node.body if isinstance(one, ast.AnnAssign))
    kinds = {_text(source, one.target): _text(source, one.annotation) for one in declared}
    return {name: kind for name, kind in kinds.items() if not name.startswith("_")}


def _described_attributes(cls: type) -> Iterator[tuple[str, str]]:
    """Yields the attributes whose assignment is followed by a docstring."""
    source, node = _parse(cls)
    for body in (node.body, *(one.body for one in node.body if getattr(one, "name", None) == "__init__")):
        for first, second in itertools.pairwise(body):
            match first, second:
                case ast.AnnAssign(target) | ast.Assign([target]), ast.Expr(ast.Constant(str(text))):
                    yield _text(source, target).removeprefix("self."), text


def _parse(definition: Any) -> tuple[str, Any]:
    source = textwrap.dedent(inspect.getsource(definition))
    return source, ast.parse(source).body[0]


def _text(source: str, node: ast.AST) -> str:
    return " ".join((ast.get_source_segment(source, node) or "").strip('"').split())


def _paragraphs(docstring: str | None) -> Iterator[str]:
    for paragraph in filter(None, inspect.cleandoc(docstring or "").split("\n\n")):
        if paragraph.startswith("\b\n"):  # This is click's mark for lines that must not be wrapped.
            title, _, rest = (lines := paragraph.removeprefix("\b\n")).partition("\n")
            yield from (title, _code("sh", rest)) if title.endswith(":") else (_code("text", lines),)
        elif paragraph.startswith((" ", ">>>")):
            yield _code("text", paragraph)
        else:
            yield textwrap.fill(_markdown(paragraph), _WIDTH, break_long_words=False, break_on_hyphens=False)


def _markdown(text: str) -> str:
    """Marks options, placeholders, variables and globs as code, and escapes what Markdown would take for markup."""

    def marked(match: re.Match[str]) -> str:
        if match[1]:
            return "&lt;" if match[1] == "<" else f"\\{match[1]}"
        return match[0] if match[0].startswith("`") else f"`{match[0]}`"

    return _LITERAL.sub(marked, " ".join(text.split()))


def _code(language: str, text: str) -> str:
    return f"```{language}\n{textwrap.dedent(text)}\n```"


def _table(subject: str, rows: list[tuple[str, str]]) -> str:
    lines = ("| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows)
    return "\n".join([f"| {subject} | What it does |", "|---|---|", *lines])


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content, encoding="utf-8")
