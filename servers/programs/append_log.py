"""Reads and mends Redis's append-only files, which hold a snapshot and then every command since."""

import contextlib
import mmap
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .. import files

MANIFEST = "appendonly.aof.manifest"
_HEADER = re.compile(rb"([*$])(\d{1,10})\r\n")
_MULTI = b"*1\r\n$5\r\nMULTI\r\n"
_BLOCK = 1 << 16

Command = list[bytes]
Data = bytes | mmap.mmap


class Transaction(NamedTuple):
    start: int
    end: int
    commands: list[Command]


def folder(home: Path) -> Path:
    return files.servers_folder(home) / "redis" / "appendonlydir"


def listed(manifest: str, kinds: str = "bi") -> list[str]:
    """Returns the names of the snapshot (`b`) and of the logs (`i`), in the order in which Redis loads them."""
    return re.findall(rf"(?m)^file (\S+) seq \d+ type [{kinds}]\b", manifest)


def logs(where: Path) -> list[Path]:
    return [where / name for name in listed(files.read(where / MANIFEST), "i")]


def is_called_damaged(said: str) -> bool:
    """Takes the end of what Redis printed as it failed to start."""
    return bool(
        re.search(r"(?i)bad file format|unknown command|RDB|checksum|unexpected end of file|manifest", _last(said))
    )


def crashed_on_snapshot(log: str) -> bool:
    """Takes Redis's whole log. Some damage makes it crash before it reaches the snapshot's checksum."""
    last_start = log.rpartition("just started")[2]
    loading, crash, _ = last_start.partition("Reading RDB base file")[2].partition("BUG REPORT START")
    return bool(crash) and "Done loading RDB" not in loading and "Out Of Memory" not in loading


def _last(said: str) -> str:
    return "\n".join(line for line in said.splitlines()[-4:] if " # " in line)


def keep_copy(home: Path) -> Path:
    (copies := files.servers_folder(home) / "damaged").mkdir(mode=0o700, exist_ok=True)
    copy = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M%S-"), dir=copies))
    try:
        for path in folder(home).iterdir():
            with open(shutil.copyfile(path, copy / path.name), "rb") as file:
                os.fsync(file.fileno())
    except OSError:
        shutil.rmtree(copy, ignore_errors=True)
        raise
    return copy


def drop_zeros_at_the_end(home: Path) -> Path | None:
    """After a power cut a file may have grown without its data. Nothing that Redis had confirmed is in that part.

    It returns the folder of a copy, if it has changed the log. Redis itself drops a last command that is cut short.
    """
    if not (paths := logs(folder(home))) or not paths[-1].exists():
        return None
    with paths[-1].open("rb") as log:
        size = end = log.seek(0, os.SEEK_END)
        while end and not (kept := len(os.pread(log.fileno(), min(end, _BLOCK), max(end - _BLOCK, 0)).rstrip(b"\0"))):
            end = max(end - _BLOCK, 0)
    if (end := end and max(end - _BLOCK, 0) + kept) == size:
        return None
    copy = keep_copy(home)
    os.truncate(paths[-1], end)
    return copy


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[Data]:
    with path.open("rb") as file:
        if not path.stat().st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            yield data


def transactions(data: Data, start: int = 0) -> Iterator[Transaction]:
    """Yields what is whole, from this offset on. After damage it goes on at the next transaction."""
    while 0 <= start < len(data):
        if found := _transaction(data, start):
            yield found
        start = found.end if found else data.find(_MULTI, start + 1)


def is_cut_short(data: Data, start: int) -> bool:
    """Says whether all from this offset on is the beginning of one transaction, which Redis drops by itself."""
    while command := _command(data, start):
        start = command[1]
    rest = data[start:]
    return _MULTI not in rest and b"\r\nEXEC\r\n" not in rest and b"\0" not in rest and rest[:1] in (b"", b"*")


def _transaction(data: Data, start: int) -> Transaction | None:
    commands, end = list[Command](), start
    while found := _command(data, end):
        command, end = found
        if command == [b"MULTI"] and commands:
            return None
        commands.append(command)
        if commands[0] != [b"MULTI"] or command == [b"EXEC"]:
            return Transaction(start, end, commands)
    return None


def _command(data: Data, at: int) -> tuple[Command, int] | None:
    if not (header := _HEADER.match(data, at)) or header[1] != b"*":
        return None
    words, at = [], header.end()
    for _ in range(int(header[2])):
        if not (size := _HEADER.match(data, at)) or size[1] != b"$":
            return None
        at = size.end() + int(size[2]) + 2
        if data[at - 2 : at] != b"\r\n":
            return None
        words.append(data[size.end() : at - 2])
    return (words, at) if words and words[0].isalpha() else None
