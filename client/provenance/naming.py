"""Which files a job's fields name, for jobs whose record can't tell yet. It does no I/O."""

import glob
import os
from collections.abc import Iterator, Mapping
from typing import Any

from ...model.records import job_folder
from ...provenance.names import Name, Use, command_names

Spec = Mapping[str, Any]
Context = Mapping[str, Any]


def may_read(spec: Spec, context: Context) -> Iterator[str]:
    """Yields a glob for each file that the job may need."""
    names = _names(spec, context)
    written = {name.word for name in names if name.use >= Use.WRITE}.union(spec.get("writes", ()))
    words = [f"{pattern.rstrip('/')}{below}" for pattern in spec.get("reads", ()) for below in ("", "/*")]
    for name in (name for name in names if name.word not in written):
        word = os.path.join(name.folder, name.word)
        words.append(word if name.use is Use.GLOB else glob.escape(word))
    folder = glob.escape(job_folder(spec, context))
    return (os.path.normpath(os.path.join(folder, word)) for word in words)


def may_write(spec: Spec, context: Context) -> dict[str, Use]:
    names = [*_names(spec, context), *(Name(Use.WRITE, word) for word in spec.get("writes", ()))]
    folder = job_folder(spec, context)
    writing = sorted(name for name in names if name.use >= Use.UNKNOWN)
    return {os.path.normpath(os.path.join(folder, name.folder, name.word)): name.use for name in writing}


def _names(spec: Spec, context: Context) -> list[Name]:
    variables = context.get("env", {}) | spec.get("env", {})
    return command_names(spec["script"]["text"] if "script" in spec else spec.get("command", ""), variables.get)
