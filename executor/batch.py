"""The batch behind an Executor: it makes jobs of calls, and cleans up after them."""

import atexit
import contextlib
import json
import logging
import multiprocessing
import os
import secrets
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ..calls.files import call_folders
from ..calls.memmaps import reduce_mapped
from ..calls.pickling import Reducer
from ..client.control import changing
from ..client.sites import effective_settings
from ..client.submit.submitting import batch_name, submitter_context
from ..client.submit.target import SubmitTarget
from ..config import limits
from ..config.errors import BadInput, PilotqError, Unreachable
from ..config.jobs.fields import Spec, completed
from ..config.jobs.fit import eligible, jobs_per_node
from ..config.jobs.placement import ShapeClassifier
from ..config.jobs.streams import STREAMS
from ..config.site import HERE
from ..ledger.calls import CallWriter, NewCall
from ..ledger.projects import refuse_other_project
from ..ledger.submitting.submission import Entry
from ..model.shape import parse_shape
from ..model.states import JobState
from ..model.text import counted
from .future import CallFuture
from .identity import Identity, file_version
from .naming import Names
from .packing import PackedFunction, Packer, plain_arguments
from .pieces import CallFiles
from .reuse import Reuse
from .tracker import Tracker

log = logging.getLogger("pilotq")

_ABANDON_SECONDS = 5.0
_WIDEST = 10_000
_OF_RESULT = ("cwd", "setup", "container", "reads", "writes", "tasks", *STREAMS)
_SCRIPT_RUN = secrets.token_hex(8)  # All the Executors of one process make one run of a durable batch.


class Template(NamedTuple):
    """What the calls with the same resources have in common."""

    spec: Spec
    shape: str
    staged_shape: str
    name: str | None
    place: Any  # This is what a durable call's result may depend on, of these fields.


class Workers(NamedTuple):
    """The settings that `ProcessPoolExecutor` has too."""

    most: int | None
    most_calls: int | None
    initializer: Callable[..., object] | None
    initargs: Sequence[Any]


class CallBatch:
    def __init__(self, config: str | os.PathLike[str] | None, here: bool | None, batch: str | None) -> None:
        self._settings, self.is_durable = effective_settings(config), batch is not None
        self._target = SubmitTarget(self._settings, log.info, here, warn=log.warning)
        self._batch, self._names, self._naming = batch_name(batch, "executor"), Names(), threading.Lock()
        self._version = "{}.{}".format(*sys.version_info)
        self.argument_reducer: Reducer | None = None  # A library may pickle some arguments in its own way.
        self._sites = self._target.sites()
        self._classifier = ShapeClassifier(self._sites.values())
        self._used_sites: set[str] = set()
        self._is_abandoned, self._pid = False, os.getpid()

    def template(self, fields: Spec) -> Template:
        spec = completed(fields | {"call": True} | ({"sites": [HERE]} if self._target.here else {}), {})
        shape, staged = self._classifier.shape_key(spec), self._classifier.shape_key(spec | {"inputs": True})
        self._used_sites.update(eligible(parse_shape(shape), self._sites.values()))
        image = "container" in spec and file_version(os.path.expanduser(spec["container"]))
        place = ([spec.get(key) for key in _OF_RESULT], sorted(spec.get("env", {}).items()), image)
        own = {key: value for key, value in spec.items() if key not in ("call", "name")}
        return Template(own, shape, staged, spec.get("name"), place)

    @property
    def is_on_this_machine(self) -> bool:
        return all(self._sites[name].traits.one_machine for name in self._used_sites) and self.shares_files

    @property
    def shares_files(self) -> bool:
        return not any(self._sites[name].has_own_software for name in self._used_sites)

    def width(self, template: Template) -> int:
        """Returns how many such calls the sites could run at once."""
        shape, width = parse_shape(template.shape), 0
        for site in (self._sites[name] for name in eligible(shape, self._sites.values())):
            width += min(site.max_nodes * jobs_per_node(shape, site), site.max_jobs or _WIDEST)
        return max(min(width, _WIDEST), 1)

    def start(self, workers: Workers) -> None:
        session, context = self._target.session, submitter_context(export=True)
        self._session, self._cwd = session, context["cwd"]
        self._files = CallFiles(call_folders(self._settings.home) / self._batch, durable=self.is_durable)
        reuse = Reuse(session, self._batch, context["env"]) if self.is_durable else None
        self.tracker = Tracker(self._target, self._batch, self._files, reuse)
        environment = context["env"] if self.is_durable else None
        self.packer = Packer(self._files, self.tracker, environment, self._reduce_proxy, self._reduce_inherited)
        initializer = workers.initializer and self.packer.initializer(workers.initializer, workers.initargs)
        context["python"] = [sys.executable, self._version, []]
        # The id makes the context differ from any other Executor's, so that they share no interpreter.
        context["executor"] = {"id": secrets.token_hex(8), "most_calls": workers.most_calls, "initializer": initializer}
        context["executor"] |= {"is_durable": self.is_durable, "script_run": _SCRIPT_RUN}
        if self.is_on_this_machine:
            context["executor"]["manager_key"] = multiprocessing.current_process().authkey.hex()
        if self.is_durable and (stored := session.reader.batch(self._batch)):
            refuse_other_project(session.store, self._batch, stored.project, session.project)
            if workers.most:
                session.editor.set_max_running(self._batch, workers.most)
        fields: dict[str, Any] = {"max_running": workers.most} if workers.most else {}
        fields |= {"script_run": _SCRIPT_RUN} if self.is_durable else {}
        session.attach()
        self.tracker.start(CallWriter(session.store, self._batch, context, fields, session.project), self._clean_up)
        atexit.register(self._at_exit)

    def submit(
        self, template: Template, function: Callable[[], PackedFunction], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> CallFuture[Any]:
        """An error in packing goes to the future."""
        self.tracker.refuse_if_closed()
        if not threading.main_thread().is_alive():
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")
        future: CallFuture[Any] = CallFuture(self.tracker, "")
        try:
            call, identity = self._new_call(future, template, function(), args, kwargs)
        except Exception as error:
            future.name = f"unsent-{secrets.token_hex(8)}"  # No job of an earlier run may pass for it.
            future.set_exception(error)
        else:
            self.tracker.add(future, call, identity)
        return future

    def shutdown(self, *, wait: bool, cancel: bool) -> None:
        # ProcessPoolExecutor would already have started the first call. Here it may be a moment from starting.
        self.tracker.close(cancel=cancel, spared=self.is_on_this_machine and not self.tracker.has_settled_any)
        if wait:
            try:
                self.tracker.join()
            except BaseException:
                self.abandon()
                raise

    def abandon(self) -> None:
        """Cancels every call, unless the batch is durable. The program must be able to end without the servers."""
        self._is_abandoned, left = True, self.tracker.abandon()
        if left and self.is_durable:
            log.warning("the calls go on in the batch %s; `pilotq cancel %s` ends them", self._batch, self._batch)
        if not (self.tracker.join(_ABANDON_SECONDS) or self.is_durable):
            log.warning("calls may still be running; `pilotq cancel %s` ends them", self._batch)
        atexit.unregister(self._at_exit)

    def _new_call(
        self,
        future: CallFuture[Any],
        template: Template,
        function: PackedFunction,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[NewCall, Identity | None]:
        packed = self.packer.call(
            function, args, kwargs, (self._version, self._cwd, template.place), self.argument_reducer
        )
        spec: Spec = {"call": packed.texts, "shared": [one.digest for one in packed.shared], **template.spec}
        parents, future.kept = list(packed.parents), packed.kept
        with self._naming:
            future.identity = packed.identity and self._names.occurrence(packed.identity.digest)
            future.name = self._names.name(template.name, function.name, future.identity)
        if packed.identity:
            spec["identity"], spec["modules"] = future.identity, packed.identity.of_all_modules
            spec["params"] = list((plain_arguments(function, args, kwargs) | dict(spec.get("params", ()))).items())
        if packed.files:
            future.files = list(dict.fromkeys(packed.files))
            spec["inputs"] = [str(self._files.folder / name) for name in future.files]
        if parents:
            spec["after"], future.parents = parents, list(packed.parents.values())
            for parent in future.parents:
                parent.has_dependants = True
        if len(text := json.dumps(spec)) > limits.JOB_BYTES:
            raise BadInput(f"a call can't depend on {len(parents):,} others; combine them in steps of a few thousand")
        # A large value that is at another site has to be copied first.
        is_staged = packed.files or (parents and len(self._used_sites) > 1)
        future.shape = template.staged_shape if is_staged else template.shape
        shared = [(one.digest, one.text) for one in packed.shared]
        return NewCall(Entry(future.name, text, future.shape, len(parents)), parents, shared), packed.identity

    def reduce_mapped(self, obj: Any) -> Any:
        if type(obj).__module__ != "numpy":
            return NotImplemented
        return reduce_mapped(obj, is_on_this_machine=self.is_on_this_machine, shares_files=self.shares_files)

    def _reduce_inherited(self, obj: Any) -> Any:
        """A forked worker shares a global's mapped file with its parent, although it gets a copy of an argument."""
        reduced = self._reduce_proxy(obj)
        return self.reduce_mapped(obj) if reduced is NotImplemented else reduced

    def _reduce_proxy(self, obj: Any) -> Any:
        if not (managers := sys.modules.get("multiprocessing.managers")) or managers.BaseProxy not in type(obj).__mro__:
            return NotImplemented
        if not self.is_on_this_machine:
            raise BadInput("a proxy of a multiprocessing.Manager works only on a local site; return values instead")
        return obj.__reduce__()

    def _at_exit(self) -> None:
        if os.getpid() != self._pid:
            return
        # Python sets this when an exception that nobody caught is ending the program.
        if self.is_durable or (hasattr(sys, "last_value") and not hasattr(sys, "ps1")):
            self.abandon()
        else:
            self.shutdown(wait=True, cancel=False)
            self._forget()

    def _clean_up(self) -> None:
        self._session.detach()
        with contextlib.suppress(Unreachable):
            if self.is_durable:
                self._leave_batch()
            else:
                self._remove_batch()
            self._target.close()
        self._session.close()  # A later look at a future connects again.
        atexit.unregister(self._at_exit)

    def _leave_batch(self) -> None:
        if not (batch := self._session.reader.batch(self._batch)) or batch.counts[JobState.DONE] == batch.total:
            self._files.remove_all()
        elif batch.unfinished and not self._is_abandoned:
            log.warning(
                "the batch %s still has %s that this run did not submit; `pilotq cancel %s` ends them",
                *(self._batch, counted(batch.unfinished, "unfinished call"), self._batch),
            )

    def _remove_batch(self) -> None:
        """The futures first read their logs. A large value that was only passed on stays there until the exit."""
        self._files.remove_all()
        if batch := self._session.reader.batch(self._batch):
            changing.cancel(self._session, batch)
            if batch.number("stopping") and not self._is_abandoned:  # Calls that were killed may have more to say.
                changing.await_stops(self._session, self._batch)
        futures = list(self.tracker.with_logs)
        if not self._is_abandoned and any(one.has_dependants and one.has_unread_value for one in futures):
            atexit.register(self._forget)
            return
        for future in futures:
            with contextlib.suppress(PilotqError):
                future.read_log()
        self._forget()

    def _forget(self) -> None:
        with contextlib.suppress(PilotqError):
            if os.getpid() == self._pid and (batch := self._session.reader.batch(self._batch)):
                changing.forget(self._session, batch)
