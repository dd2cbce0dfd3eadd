"""Works out what a job starts with: its variables and its process attributes."""

import contextlib
import functools
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ....batch_scripts.steps.job import signs_of_refusal
from ....config.attributes import own_attributes
from ....config.jobs.tasks import division_of
from ....config.login import login_environment
from ....config.site import Site
from ....config.variables import THREAD_COUNTS, without_private
from ....lrm.allocation.base import Allocation, JobShare
from ....lrm.allocation.environment import job_variables, own_scratch, scratch_variables, without_batch_variables
from ....lrm.real_commands import MARKER
from ....model import gpus
from ....model.text import declared_name
from ...run import Run
from .inheritance import Attributes, Inheritance
from .share import Shares

if TYPE_CHECKING:
    from ..steps import Steps

_RECORDED = (*THREAD_COUNTS, *gpus.VARIABLES, "PILOTQ_CORES", "PYTHONUNBUFFERED")
PLAIN_ID = "{id}"  # In `Environment.refusals`, this stands for each run's own.
_OWN_ID = ("SLURM_JOB_ID", "SLURM_JOBID")
_IDENTITY = ("PILOTQ_JOB", "PILOTQ_ATTEMPT", "PILOTQ_RESULT")
_PYTHON = re.compile(r"""(?:^|[\s/'"(;&|])python[\d.]*(?!\S)|\.py\b""")
_CONTEXTS_KEPT, _ENVIRONMENTS_KEPT = 64, 512


class Added(NamedTuple):
    """The variables that a run has beside those of its submitter and its own `env`."""

    of_site: dict[str, str]
    of_share: dict[str, str]


class Environment(NamedTuple):
    variables: list[bytes]  # Each is NAME=VALUE. Those of `_IDENTITY` are left out, so that jobs can share them.
    attributes: Attributes
    path: str  # This is the value of PATH.
    added: Added
    id_variables: Sequence[str] = ()  # These are left out too. Each run has its `plain_id` in them.
    scratch: Sequence[bytes] = ()  # These folders are made for the run, and removed after it.
    refusals: Mapping[bytes, str] = {}  # Output that has one of these texts shows that a step did not run.


class Environments:
    """`folder` is the agent's own, and is removed when the agent ends."""

    def __init__(
        self, site: Site, allocation: Allocation | None, shares: Shares, folder: Path, steps: Callable[[], "Steps"]
    ) -> None:
        self._site, self._allocation, self._folder = site, allocation, folder
        self.shares, self._steps = shares, steps
        agent = dict(os.environ)
        self._own = without_private(without_batch_variables(agent))
        for name in self._own.keys() & {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}:
            self._own[name] = self._own[name].removesuffix(agent.get(f"PILOTQ_OWN_{name}", "")).removesuffix(":")
        self._set_by_setup = agent.get("PILOTQ_SET_BY_SETUP", "").split()
        self._cluster_variables = self._own_named(agent.get("PILOTQ_SET_BY_CLUSTER", "").split())
        self._site_variables = site.env | self._own_named([*self._set_by_setup, *site.env])
        passed = allocation.passed_limits() if allocation and not site.ssh else ()
        self._inheritance = Inheritance(own_attributes(), site.traits.one_machine and not site.ssh, passed)
        self._of_contexts: dict[str, tuple[dict[str, bytes], Attributes, dict[str, str]]] = {}
        self._kept: dict[tuple[Any, ...], Environment] = {}
        self._files: dict[str, str] = {}

    def of(self, run: Run, folder: str) -> Environment:
        """Runs that have the same environment usually get the same object."""
        grant, spec = run.grant, run.grant.spec
        tasks = division_of(spec, run.shape.cores) if run.shape.cores > 1 or "tasks" in spec else None
        indexed = self._index_variables(run) if "params" in spec else {}
        if "env" in spec or "script" in spec or run.folder:
            return self._build(run, folder, indexed)
        # Only a batch system's variables show the job's memory.
        size = run.shape.resources if self._allocation else run.shape.cores
        key = (grant.context_id, folder, size, run.devices, tasks, _is_python(spec), len(indexed), *grant.hosts)
        if key not in self._kept:
            if len(self._kept) >= _ENVIRONMENTS_KEPT:
                self._kept.clear()
            self._kept[key] = self._build(run, folder, {}, without=indexed)
        kept = self._kept[key]
        return kept._replace(variables=[*kept.variables, *_entries(indexed).values()]) if indexed else kept

    def needs_login(self, run: Run) -> bool:
        """Says whether the run starts from the variables of a fresh login."""
        context = run.grant.context
        # A published job has no context. An agent that the user has started gives it the agent's own variables.
        return not (self._site.ssh or "env" in context) and bool(context or self._site.traits.submits_blocks)

    def has_steps(self, run: Run) -> bool:
        is_slurm_script = _OWN_ID[0] in run.grant.spec.get("script", {}).get("variables", ())
        return is_slurm_script or bool(self._allocation and self._allocation.has_steps)

    def shared_folders(self, run: Run) -> list[str]:
        """Returns the folders that a job's variables lead to, which its container must see too."""
        scratch = os.fsdecode(self._of_contexts[run.grant.context_id][0].get("TMPDIR", b"")[7:])
        return [str(self._folder), *[scratch] * (os.path.isabs(scratch) and os.path.isdir(scratch))]

    def write(self, name: str, text: str) -> str:
        """Stores a file once, in the agent's folder, and returns its path."""
        if name not in self._files:
            path = self._folder / name
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(text.encode(errors="surrogateescape"))
            path.chmod(0o700)
            self._files[name] = str(path)
        return self._files[name]

    @functools.cached_property
    def _commands(self) -> str:
        return self._folder_with(self._allocation.commands if self._allocation else {})

    def _script_commands(self, run: Run) -> str:
        if not (script := run.grant.spec.get("script")):
            return ""
        from ....batch_scripts.directives.registry import DIALECTS

        return self._folder_with(DIALECTS[script["lrm"]].commands)

    def _folder_with(self, commands: Mapping[str, str]) -> str:
        """Returns a folder for PATH, or nothing if there are no commands."""
        if not commands:
            return ""
        name = f"bin-{min(commands)}"
        for command, text in {MARKER: "", **commands}.items():
            self.write(f"{name}/{command}", text)
        return str(self._folder / name)

    def _index_variables(self, run: Run) -> dict[str, str]:
        """An array's job has its index as its first parameter. A script of its own kind needs only one name for it."""
        name, index = next(iter(run.grant.spec["params"]), ("", ""))
        if name != "index" or not (index.isascii() and index.isdecimal()) or len(index) > 18:
            return {}
        if "script" in run.grant.spec:
            return {"PILOTQ_INDEX": index}
        # A launcher that reaches other nodes may need the block's own index.
        needed = self._allocation.passed_to_jobs if self._allocation and run.grant.hosts else ()
        return {"PILOTQ_INDEX": index} | {name: str(int(index)) for name in _index_names() if name not in needed}

    def _build(self, run: Run, folder: str, indexed: dict[str, str], without: Collection[str] = ()) -> Environment:
        grant, context = run.grant, run.grant.context
        if grant.context_id not in self._of_contexts:
            if len(self._of_contexts) >= _CONTEXTS_KEPT:
                self._of_contexts.clear()
            start = self._inherited(run)
            submitted = {} if self._site.ssh else context.get("env", {})
            of_site = dict(sorted(start.items() - submitted.items()))
            self._of_contexts[grant.context_id] = _entries(start), self._inheritance.attributes(context), of_site
        inherited, attributes, of_site = self._of_contexts[grant.context_id]
        own, stated = self._of_share(run), grant.spec.get("env", {})
        if own.keys() & gpus.VARIABLES:
            inherited = {name: entry for name, entry in inherited.items() if name not in gpus.VARIABLES}
        scratch = self._own_scratch(run, inherited)
        own["PWD"] = context.get("pwd", folder) if folder == context.get("cwd") else folder
        if _is_python(grant.spec) and "PYTHONUNBUFFERED" not in inherited:
            own["PYTHONUNBUFFERED"] = "1"
        entries = inherited | _entries(own | scratch | indexed | stated)
        if fronts := dict.fromkeys(filter(None, (self._commands, self._script_commands(run)))):
            entries |= _entries({"PATH": os.pathsep.join([*fronts, _value(entries, "PATH") or os.defpath])})
        id_variables, refusals = self._add_steps(run, entries)
        if "container" in grant.spec:  # These make the job's own variables override those that the image sets.
            for prefix in ("APPTAINERENV_", "SINGULARITYENV_"):
                entries |= _entries({prefix + name: value for name, value in stated.items()})
        variables = [entry for name, entry in entries.items() if name not in _IDENTITY and name not in without]
        attributes = attributes._replace(cpus=self.shares.cpus(run) or attributes.cpus)
        of_share = {name: value for name, value in own.items() if name in _RECORDED}
        folders = list(map(os.fsencode, set(scratch.values())))
        path, added = _value(entries, "PATH") or "", Added(of_site, of_share)
        return Environment(variables, attributes, path, added, id_variables, folders, refusals)

    def _add_steps(self, run: Run, entries: dict[str, bytes]) -> tuple[list[str], dict[bytes, str]]:
        """Gives the run its own `srun`, if it needs one. Returns its `id_variables` and its `refusals`."""
        if not self.has_steps(run):
            return [], {}
        from ....batch_scripts.steps.installing import variables

        steps = self._steps()
        added = variables(steps.folder, _value(entries, "BASH_ENV"))
        added["PATH"] += os.pathsep + (_value(entries, "PATH") or os.defpath)
        entries |= _entries(added | ({"PILOTQ_LRM_ID": steps.block_id} if steps.block_id else {}))
        job_id = _value(entries, _OWN_ID[0]) or PLAIN_ID
        refusals = signs_of_refusal(job_id, steps.block_id) if steps.block_id else {}
        return [name for name in _OWN_ID if name not in entries], refusals

    def _own_scratch(self, run: Run, inherited: Mapping[str, bytes]) -> dict[str, str]:
        """A script takes the folder that its batch system makes for each job for its own."""
        if not (script := run.grant.spec.get("script")) or run.grant.hosts:
            return {}
        from ....batch_scripts.directives.registry import DIALECTS

        folders = own_scratch(self._allocation) if self._allocation else {}
        if DIALECTS[script["lrm"]].has_own_scratch and "TMPDIR" not in folders:
            folders["TMPDIR"] = _value(inherited, "TMPDIR") or "/tmp"
        return {name: f"{folder}/{self._folder.name}-{run.grant.ticket}" for name, folder in folders.items()}

    def _own_named(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._own[name] for name in names if name in self._own}

    def _start(self, run: Run) -> dict[str, str]:
        """Returns the variables that the job has before the site adds its own."""
        if self.needs_login(run):
            kind = self._allocation or Allocation({})
            locating = self._own_named(set(kind.user_settings).difference(kind.personal_settings))
            return login_environment() | locating | self._cluster_variables
        if self._site.ssh or "env" not in run.grant.context:
            return self._own
        submitted: dict[str, str] = run.grant.context["env"]
        return submitted | self._cluster_variables

    def _inherited(self, run: Run) -> dict[str, str]:
        context, start = run.grant.context, self._start(run)
        env = start | self._site_variables
        for name in self._site_variables.keys() & start.keys() if "env" in context else ():
            if name == "PATH" or (name.endswith("PATH") and name in self._set_by_setup):
                folders = [*env[name].rstrip(":").split(":"), *start[name].split(":")]
                env[name] = ":".join(dict.fromkeys(folders))
        if allocation := self._allocation:
            env |= scratch_variables(allocation, env.get("TMPDIR"), _is_usable)
            if not self._site.ssh:
                env |= allocation.submission_variables(context.get("cwd"), context.get("host"))
        return env

    def _of_share(self, run: Run) -> dict[str, str]:
        hosts, share, own = run.grant.hosts, self.shares.of(run), self.shares.gpus(run)
        # Without a hostfile, a launcher in a one-node job would use the whole block's hosts.
        if hosts or self._allocation:
            share = share._replace(hostfile=self._write_hosts("".join(f"{host}\n" for host in share.task_hosts)))
        share = share._replace(commands=self._commands, workdir=self._site.workdir)
        env = job_variables(self._allocation, share) | gpus.chosen(own.devices, own.own, is_amd=own.is_amd)
        env |= dict.fromkeys(THREAD_COUNTS, str(share.division.threads))
        env |= {"PILOTQ_SITE": declared_name(self._site.name), "PILOTQ_CORES": str(share.resources.cores)}
        if hosts and share.hostfile:
            env |= {"PILOTQ_NODES": str(len(hosts)), "PILOTQ_HOSTFILE": share.hostfile}
        return self._with_script(run, share, env) if "script" in run.grant.spec else env

    def _with_script(self, run: Run, share: JobShare, env: dict[str, str]) -> dict[str, str]:
        from ....batch_scripts.directives.dialect import Place
        from ....batch_scripts.directives.environment import with_script

        grant, context = run.grant, {} if self._site.ssh else run.grant.context
        origin = (context.get("cwd") or os.path.expanduser(self._site.workdir), context.get("host", share.hosts[0]))
        place = Place(share, *origin, self._write_hosts, grant.spec.get("timeout"), grant.attempt)
        return with_script(env, grant.spec["script"], place, self._allocation)

    def _write_hosts(self, text: str) -> str:
        return self.write(f"hosts-{zlib.crc32(text.encode()):08x}", text)


@functools.cache
def _index_names() -> list[str]:
    from ....batch_scripts.directives.environment import index_variables

    return index_variables()


def _is_python(spec: Mapping[str, Any]) -> bool:
    """Says whether to make Python write what it prints at once, so that `logs --follow` shows it.

    Python then writes a line in pieces, so jobs that append to one file are left alone, as their lines would mix.
    """
    command = spec.get("command", "")
    text = command if isinstance(command, str) else " ".join(command)
    return "py" in text and ">>" not in text and bool(_PYTHON.search(text))


def _is_usable(folder: str) -> bool:
    """A missing folder is made, as Slurm would make it."""
    with contextlib.suppress(OSError):
        os.mkdir(folder, 0o700)
    return os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)


def _value(entries: Mapping[str, bytes], name: str) -> str | None:
    return os.fsdecode(entries[name][len(name) + 1 :]) if name in entries else None


def _entries(env: Mapping[str, str]) -> dict[str, bytes]:
    return {name: os.fsencode(f"{name}={value}") for name, value in env.items()}
