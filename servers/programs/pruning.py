"""Removes what the servers never use from their installation, as a home's quota counts both bytes and files."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

_UNUSED = (
    *("conda-meta", "include", "man", "share", "lib/perl5", "lib/pkgconfig", "lib/cmake", "lib/*.a"),
    *("lib/rabbitmq/escript", "lib/erlang/usr", "lib/erlang/erts-*/include", "lib/erlang/erts-*/lib"),
    *(f"lib/erlang/lib/*/{name}" for name in ("src", "examples", "doc", "include", "c_src")),
)
_PROGRAMS = ("redis-server", "redis-cli", "erl")
# RabbitMQ loads these without declaring them.
_ALSO_LOADED = ("rabbit", "erts", "mnesia", "runtime_tools", "tools")


def prune(prefix: Path) -> None:
    folders = [*prefix.glob("lib/erlang/lib/*/"), *prefix.glob("lib/rabbitmq/plugins/*/")]
    applications = {folder.name.rpartition("-")[0]: folder for folder in folders}
    needed = _with_dependencies(applications)
    unused = [
        *(folder for name, folder in applications.items() if name not in needed),
        *(path for pattern in _UNUSED for path in prefix.glob(pattern)),
        *(path for path in prefix.glob("bin/*") if path.name not in _PROGRAMS),
    ]
    for path in unused:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _with_dependencies(applications: dict[str, Path]) -> set[str]:
    needed, pending = set(), set(_ALSO_LOADED)
    while pending:
        needed.add(name := pending.pop())
        if name in applications:
            pending |= set(_dependencies(applications[name] / "ebin" / f"{name}.app")) - needed
    return needed


def _dependencies(resource_file: Path) -> Iterator[str]:
    text = re.sub(r"(?m)%.*", "", resource_file.read_text(errors="replace"))
    for listed in re.findall(r"\{\s*(?:included_)?applications\s*,\s*\[(.*?)\]", text, re.S):
        yield from re.findall(r"\w+", listed)
    # A version follows each of these names.
    for listed in re.findall(r"\{\s*runtime_dependencies\s*,\s*\[(.*?)\]", text, re.S):
        yield from re.findall(r"(\w+)-", listed)
