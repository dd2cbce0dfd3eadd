"""Works out what a job starts with: its variables and its process attributes."""

import contextlib
import functools
import math
import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ....config.attributes import own_attributes
from ....config.jobs.tasks import stated_tasks
from ....config.login import login_environment
from ....config.site import Site
from ....config.variables import without_private
from ....lrm.allocation.base import Allocation, JobShare
from ....lrm.allocation.environment import job_variables, scratch_variables, without_batch_variables
from ....model.text import declared_name
from ...run import Run
from .inheritance import Attributes, Inheritance

_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS", "RAYON_NUM_THREADS"),
)
_RECORDED = (*_THREAD_COUNTS, "PILOTQ_CORES", "PYTHONUNBUFFERED", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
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


class Environments:
    """`folder` is the agent's own, and is removed when the agent ends."""

    def __init__(self, site: Site, allocation: Allocation | None, host: str, has_gpus: bool, folder: Path) -> None:
        self._site, self._allocation, self._host, self._folder = site, allocation, host, folder
        agent = dict(os.environ)
        self._own = without_private(without_batch_variables(agent))
        for name in self._own.keys() & {"PATH", "PYTHONPATH", "LD_LIBRARY_PATH"}:
            self._own[name] = self._own[name].removesuffix(agent.get(f"PILOTQ_OWN_{name}", "")).removesuffix(":")
        self._set_by_setup = agent.get("PILOTQ_SET_BY_SETUP", "").split()
        self._cluster_variables = self._own_named(agent.get("PILOTQ_SET_BY_CLUSTER", "").split())
        self._site_variables = site.env | self._own_named([*self._set_by_setup, *site.env])
        # Slurm sets both unless it knows the maker. AMD's runtime heeds both, one after the other.
        only_amd = "ROCR_VISIBLE_DEVICES" in agent and "CUDA_VISIBLE_DEVICES" not in agent
        self.gpu_variable = ("ROCR_VISIBLE_DEVICES" if only_amd else "CUDA_VISIBLE_DEVICES") if has_gpus else None
        passed = allocation.passed_limits() if allocation and not site.ssh else ()
        self._inheritance = Inheritance(own_attributes(), site.traits.one_machine and not site.ssh, passed)
        self._of_contexts: dict[str, tuple[dict[str, bytes], Attributes, dict[str, str]]] = {}
        self._kept: dict[tuple[Any, ...], Environment] = {}
        self._files: dict[str, str] = {}

    def of(self, run: Run, folder: str) -> Environment:
        """Runs that have the same environment usually get the same object."""
        grant, spec = run.grant, run.grant.spec
        tasks = stated_tasks(spec) if run.shape.cores > 1 else None
        indexed = self._index_variables(run) if "params" in spec else {}
        if "env" in spec or "script" in spec or run.folder:
            return self._build(run, folder, tasks, indexed)
        # Only a batch system's variables show the job's memory.
        size = run.shape.resources if self._allocation else run.shape.cores
        key = (grant.context_id, folder, size, run.devices, tasks, _is_python(spec), len(indexed), *grant.hosts)
        if key not in self._kept:
            if len(self._kept) >= _ENVIRONMENTS_KEPT:
                self._kept.clear()
            self._kept[key] = self._build(run, folder, tasks, {}, without=indexed)
        kept = self._kept[key]
        return kept._replace(variables=[*kept.variables, *_entries(indexed).values()]) if indexed else kept

    def needs_login(self, run: Run) -> bool:
        """Says whether the run starts from the variables of a fresh login."""
        context = run.grant.context
        # A published job has no context. An agent that the user has started gives it the agent's own variables.
        return not (self._site.ssh or "env" in context) and bool(context or self._site.traits.submits_blocks)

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

    def _build(
        self, run: Run, folder: str, tasks: int | None, indexed: dict[str, str], without: Collection[str] = ()
    ) -> Environment:
        grant, context = run.grant, run.grant.context
        if grant.context_id not in self._of_contexts:
            if len(self._of_contexts) >= _CONTEXTS_KEPT:
                self._of_contexts.clear()
            start = self._inherited(run)
            submitted = {} if self._site.ssh else context.get("env", {})
            of_site = dict(sorted(start.items() - submitted.items()))
            self._of_contexts[grant.context_id] = _entries(start), self._inheritance.attributes(context), of_site
        inherited, attributes, of_site = self._of_contexts[grant.context_id]
        own = self._of_share(run, tasks)
        if "PATH" in own:  # A share only adds to the front of PATH.
            own["PATH"] += ":" + os.fsdecode(inherited.get("PATH", f"PATH={os.defpath}".encode())[5:])
        own["PWD"] = context.get("pwd", folder) if folder == context.get("cwd") else folder
        if _is_python(grant.spec) and "PYTHONUNBUFFERED" not in inherited:
            own["PYTHONUNBUFFERED"] = "1"
        stated = grant.spec.get("env", {})
        entries = inherited | _entries(own | indexed | stated)
        if "container" in grant.spec:  # These make the job's own variables override those that the image sets.
            for prefix in ("APPTAINERENV_", "SINGULARITYENV_"):
                entries |= _entries({prefix + name: value for name, value in stated.items()})
        variables = [entry for name, entry in entries.items() if name not in _IDENTITY and name not in without]
        attributes = attributes._replace(cpus=run.devices.cpus) if run.devices.cpus else attributes
        of_share = {name: value for name, value in own.items() if name in _RECORDED}
        return Environment(variables, attributes, os.fsdecode(entries.get("PATH", b"")[5:]), Added(of_site, of_share))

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

    def _of_share(self, run: Run, tasks: int | None) -> dict[str, str]:
        shape, hosts, allocation = run.shape, run.grant.hosts, self._allocation
        resources = shape.resources._replace(gpus=math.ceil(shape.resources.gpus))
        gpus = {self.gpu_variable: ",".join(run.devices.gpus)} if self.gpu_variable else {}
        share = JobShare(hosts or [self._host], resources, None, tasks, run.devices.cpus, gpus)
        # Without a hostfile, a launcher in a one-node job would use the whole block's hosts.
        if hosts or allocation:
            lines = (allocation or Allocation({})).hostfile_lines(share.hosts, share.tasks_per_host)
            hostfile = self._write_hosts("".join(f"{host}\n" for host in lines))
            share = share._replace(hostfile=hostfile, scripts=self._scripts)
        env = job_variables(allocation, share) | gpus | dict.fromkeys(_THREAD_COUNTS, str(share.threads))
        if allocation and share.scripts and allocation.wraps_launcher(share):
            env["PATH"] = share.scripts
        env |= {"PILOTQ_SITE": declared_name(self._site.name), "PILOTQ_CORES": str(shape.cores)}
        if hosts and share.hostfile:
            env |= {"PILOTQ_NODES": str(len(hosts)), "PILOTQ_HOSTFILE": share.hostfile}
        return self._with_script(run, share, env) if "script" in run.grant.spec else env

    def _with_script(self, run: Run, share: JobShare, env: dict[str, str]) -> dict[str, str]:
        from ....batch_scripts.directives.dialect import Place
        from ....batch_scripts.directives.environment import script_variables

        context = {} if self._site.ssh else run.grant.context
        origin = (context.get("cwd") or os.path.expanduser(self._site.workdir), context.get("host", self._host))
        added = script_variables(
            run.grant.spec["script"], Place(share, *origin, self._write_hosts), self._allocation, self.write
        )
        path = os.pathsep.join(one["PATH"] for one in (added, env) if "PATH" in one)
        return env | added | ({"PATH": path} if path else {})

    def _write_hosts(self, text: str) -> str:
        return self.write(f"hosts-{zlib.crc32(text.encode()):08x}", text)

    @functools.cached_property
    def _scripts(self) -> str | None:
        scripts = self._allocation.scripts if self._allocation else {}
        paths = [self.write(f"bin/{name}", text) for name, text in scripts.items()]
        is_usable = paths and os.access(paths[0], os.X_OK) and os.pathsep not in paths[0]
        return os.path.dirname(paths[0]) if is_usable else None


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


def _entries(env: Mapping[str, str]) -> dict[str, bytes]:
    return {name: os.fsencode(f"{name}={value}") for name, value in env.items()}
