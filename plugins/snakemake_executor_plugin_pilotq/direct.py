"""Turns a plain `shell:` step into a command that runs without a Snakemake of its own, whose start takes a second.

Snakemake's own code makes the command, just as for a local run. Only the start of the process is left out.
"""

import copy
import os
import shlex
import types
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from snakemake_interface_executor_plugins.settings import SharedFSUsage

from .outputs import kept_outputs

_PLAIN_FLAGS = {
    "ancient",
    "directory",
    "temp",
    "protected",
    "touch",
    "report",
    "ensure",
    "multiext",
    "sourcecache_entry",
}
_UNKNOWN = "<TBD>"  # Snakemake leaves this for a value that only the node can work out.
_TMPDIR_NAMES = ("TMPDIR", "TMP", "TEMP", "TEMPDIR")
_MOST_BYTES = 100_000  # Linux allows 128 kB for one argument.
_NODE_TMPDIR = 'for d in "$TMPDIR" "$TEMP" "$TMP" /tmp /var/tmp "$PWD"; do [ -d "$d" ] && [ -w "$d" ] && break; done'
_REMOVE = '[ ! -e "$f" ] && [ ! -L "$f" ] || rm -df -- "$f" || [ -d "$f" ] || exit'  # A folder with files in it stays.
_AWAIT = """await() {{
  n={seconds}; for f; do until [ -e "$f" ]; do
    [ $((n -= 1)) -ge 0 ] || {{ echo "$f is missing after {seconds} seconds (--latency-wait)" >&2; exit 1; }}; sleep 1
  done; done
}}"""


# A process such as that of `>(gzip > out)` outlives the step's shell, and would be killed with the job. So all of them
# hold a pipe open. One that stays for good, as a server does, is awaited only while an output is open.
_RUN = """writing() {{
  for d in /proc/[0-9]*/fd/*; do for f in {outputs}; do [ ! "$d" -ef "$f" ] || return 0; done; done; false
}}
exec 7>&1
{{ read -r status; until read -rt 10 || [ $? = 1 ] || ! writing; do :; done; }} < <({words} 8>&1 >&7 7>&-; echo $?)
[ "$status" = 0 ] || exit "${{status:-1}}\""""


class _Call(NamedTuple):
    shell: str
    text: str
    env: Mapping[str, str]


def direct_command(executor: Any, job: Any) -> str | None:
    """Returns None for a step that needs Snakemake on its node."""
    if not _is_plain(executor.workflow, job):
        return None
    try:
        call = _shell_call(executor, job)
        has_node_tmpdir = job.resources.get("tmpdir") == _UNKNOWN
        if has_node_tmpdir and job.rule.resources["tmpdir"].raw != "system_tmpdir":
            return None
    except Exception:  # The Snakemake on the node reports the error in its usual way.
        return None
    command = _script(job, call, executor.workflow.execution_settings.latency_wait, has_node_tmpdir=has_node_tmpdir)
    hidden = (_UNKNOWN, ".snakemake/shell_tmp.", *filter(None, executor.envvars().values()))
    is_whole = not any(_unquoted(text) in _unquoted(call.text) for text in hidden)
    return command if is_whole and len(command.encode()) < _MOST_BYTES else None


def _is_plain(workflow: Any, job: Any) -> bool:
    if job.is_group() or not job.is_shell or job.is_shadow or job.benchmark or job.container_img_url:
        return False
    shares_all = set(SharedFSUsage.all()) <= set(workflow.storage_settings.shared_fs_usage)
    if workflow.workflow_settings.cache is not None or not shares_all:
        return False
    files = (*job.input, *job.output, *job.log)
    flags = {flag for file in files for flag, value in file.flags.items() if value}
    return flags <= _PLAIN_FLAGS and not any(os.path.abspath(file).startswith(("/dev/", "/proc/")) for file in files)


def _shell_call(executor: Any, job: Any) -> _Call:
    """Runs copies of Snakemake's functions, so that local rules in other threads go on using the real ones."""
    from snakemake.executors import local
    from snakemake.shell import shell

    calls = []

    def start(text: str, *, executable: str, env: Mapping[str, str], **_: object) -> object:
        calls.append(_Call(executable, text, env))
        return types.SimpleNamespace(wait=lambda: 0)

    dry_new = _with_globals(shell.__new__, sp=types.SimpleNamespace(Popen=start))
    rule, *arguments = local.Executor.job_args_and_prepare(executor, _Unprepared(job))
    rule = copy.copy(rule)
    rule.run_func = _with_globals(rule.run_func, shell=type("shell", (shell,), {"__new__": dry_new}))
    local.run_wrapper(rule, *arguments)
    (call,) = calls
    return call


class _Unprepared:
    """A job whose files are left alone here, because each of its runs prepares them on its node."""

    def __init__(self, job: Any) -> None:
        self._job = job

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job, name)

    async def prepare(self) -> None:
        pass


def _with_globals(function: Any, **changes: object) -> Any:
    names = function.__globals__ | changes
    changed = types.FunctionType(function.__code__, names, None, function.__defaults__, function.__closure__)
    changed.__kwdefaults__ = function.__kwdefaults__
    return changed


def _script(job: Any, call: _Call, latency_wait: int, *, has_node_tmpdir: bool) -> str:
    written = [*job.output, *job.log]
    folders = [file for file in job.output if file.is_directory]
    parents = {os.path.dirname(file) or "." for file in written}
    changed = {name: value for name, value in call.env.items() if os.environ.get(name) != value}
    lines = [_AWAIT.format(seconds=int(latency_wait))]
    if has_node_tmpdir:
        lines += [_NODE_TMPDIR, "export " + " ".join(f'{name}="$d"' for name in _TMPDIR_NAMES)]
        changed = {name: value for name, value in changed.items() if name not in _TMPDIR_NAMES}
    elif tmpdir := job.resources.get("tmpdir"):
        parents.add(tmpdir)
        changed |= dict.fromkeys(_TMPDIR_NAMES, tmpdir)
    # These hold on the node too, also where they happen to be the submitter's.
    changed |= {name: value for name, value in call.env.items() if name.endswith("_THREADS")}
    lines += [
        f"export {_words(f'{name}={value}' for name, value in changed.items())}",
        f"unset _ {_words(os.environ.keys() - call.env.keys())}",
        f'for f in {_words(folders)}; do rm -rf -- "$f" || exit; done',
        f"for f in {_words(written)}; do {_REMOVE}; done",
        f'for f in {_words(sorted(parents))}; do [ -d "$f" ] || mkdir -p -- "$f" || exit; done',
        f"await {_words(job.input)}",
        _RUN.format(words=_words([call.shell, "-c", call.text]), outputs=_words(job.output)),
        f"await {_words(kept_outputs(job))}",
    ]
    return "\n".join(lines)


def _unquoted(text: str) -> str:
    return text.translate(dict.fromkeys(b"'\"\\"))


def _words(words: Iterable[str]) -> str:
    return shlex.join(map(str, words))
