"""A Flux instance that `flux alloc` or `flux batch` has started."""

import json
import socket
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from ..launchers import launch_argv
from .base import Allocation, JobShare, read_count
from .flux_helper import HELPER, OWN_INSTANCE
from .hostlist import expand

# With these, MPICH, Intel MPI, Open MPI 4 and Open MPI 5 reach other nodes through a program that acts as rsh does.
_MPI_KIND = ("HYDRA_LAUNCHER", "I_MPI_HYDRA_BOOTSTRAP")
_MPI_PROGRAM = (
    *("HYDRA_LAUNCHER_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC"),
    *("OMPI_MCA_plm_rsh_agent", "PRTE_MCA_plm_ssh_agent"),
)
_HELPER = "pilotq-flux-rsh"
_DAMAGED = (ValueError, KeyError, TypeError, AttributeError)


class FluxAllocation(Allocation):
    lrm = "flux"
    id_variable = "FLUX_ENCLOSING_ID"
    launcher = "flux"
    # Other programs' variables start with FLUX_ too.
    prefixes = ("FLUX_ENCLOSING_ID", "FLUX_KVS_NAMESPACE", "FLUX_PMI_LIBRARY_PATH", "FLUX_PILOTQ_")
    unprefixed = (
        *("FLUX_JOB_ID", "FLUX_JOB_SIZE", "FLUX_JOB_NNODES", "FLUX_JOB_TMPDIR", "FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID"),
        *("FLUX_TERMINUS_SESSION", "FLUX_SSH", *_MPI_KIND, *_MPI_PROGRAM),
    )
    user_settings = ("FLUX_URI",)
    passed_to_jobs = ("FLUX_ENCLOSING_ID",)
    commands: ClassVar[Mapping[str, str]] = {_HELPER: HELPER}

    @property
    def id(self) -> str:
        return plain_id(super().id)

    @cached_property
    def node(self) -> str:
        return self._names[self._rank] if self._rank < len(self._names) else super().node

    @cached_property
    def slots(self) -> Mapping[str, int]:
        return {name: len(self._granted(rank, "core")) for rank, name in enumerate(self._names)}

    @property
    def cores(self) -> int | None:
        return self.slots.get(self.node) or None

    @property
    def gpus(self) -> list[str]:
        return self._granted(self._rank, "gpu")

    def end_time(self) -> float | None:
        end = self._resources.get("expiration")
        return float(end) if isinstance(end, int | float) and end else None

    def lifeline(self) -> socket.socket | None:
        """A broker that is killed leaves its tasks running."""
        scheme, _, path = self.environ.get("FLUX_URI", "").partition("://")
        if scheme != "local":
            return None
        connection = socket.socket(socket.AF_UNIX)
        # If the broker has ended already, reading from the connection shows that.
        connection.connect_ex(path)
        return connection

    def share_variables(self, share: JobShare) -> Mapping[str, object]:
        ranks = {name: rank for rank, name in enumerate(self._names)}
        return {
            # Flux's clients reach such an address by running $FLUX_SSH.
            "FLUX_URI": f"ssh://{OWN_INSTANCE}/job",
            **dict.fromkeys(("FLUX_SSH", *_MPI_PROGRAM), f"{share.commands}/{_HELPER}"),
            **dict.fromkeys(_MPI_KIND, "rsh"),
            "FLUX_PILOTQ_BLOCK": self.environ.get("FLUX_URI"),
            "FLUX_PILOTQ_PATH": self.environ.get("PATH"),
            "FLUX_PILOTQ_HOSTS": " ".join(share.hosts),
            "FLUX_PILOTQ_RANKS": " ".join(str(ranks.get(host, self._rank)) for host in share.hosts),
            "FLUX_PILOTQ_CORES": share.resources.cores,
            "FLUX_PILOTQ_GPUS": " ".join(share.gpu_indexes),
        }

    def on_each_node(self, argv: Sequence[str]) -> list[str]:
        return launch_argv(self.launcher, len(self.hosts), list(argv))

    @cached_property
    def _rank(self) -> int:
        return read_count(self.ask("flux", "getattr", "rank").strip()) or 0

    @cached_property
    def _resources(self) -> Mapping[str, Any]:
        """Returns the instance's resource set, in the form of Flux's RFC 20."""
        try:
            return dict(json.loads(self.ask("flux", "kvs", "get", "resource.R"))["execution"])
        except _DAMAGED:
            return {}

    @cached_property
    def _names(self) -> list[str]:
        """Returns a name for each rank. A test instance has several ranks on one host, and they need different ones."""
        try:
            hosts = expand(",".join(self._resources["nodelist"]))
        except _DAMAGED:
            return []
        return hosts if len(set(hosts)) == len(hosts) else [f"{host}-{rank}" for rank, host in enumerate(hosts)]

    def _granted(self, rank: int, kind: str) -> list[str]:
        return self._by_rank.get(str(rank), {}).get(kind, [])

    @cached_property
    def _by_rank(self) -> dict[str, dict[str, list[str]]]:
        try:
            return resources_by_rank(self._resources)
        except _DAMAGED:
            return {}


def resources_by_rank(execution: Mapping[str, Any]) -> dict[str, dict[str, list[str]]]:
    """Returns each rank's ids of each kind, such as `core` and `gpu`."""
    found: dict[str, dict[str, list[str]]] = {}
    for entry in execution["R_lite"]:
        ids = {kind: _ids(text) for kind, text in entry["children"].items()}
        found |= dict.fromkeys(_ids(entry["rank"]), ids)
    return found


def plain_id(text: str) -> str:
    """Flux starts an id with a hooked f if the locale has one, and reads both forms."""
    return text.replace("\N{LATIN SMALL LETTER F WITH HOOK}", "f")


def _ids(text: str) -> list[str]:
    return expand(f"[{text.strip('[]')}]") if text else []
