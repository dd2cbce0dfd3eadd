"""The manifest of a block's Job."""

import hashlib
import math
import os
import tomllib
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from ....config.contact import CONTACT_FILE
from ....config.errors import BadInput
from ....config.site import Site
from ...adapter import mebibytes
from ...allocation.kubernetes import JOB, PODS
from ...model import BlockRequest

BLOCK_LABEL = "pilotq/block"
GPU = "nvidia.com/gpu"
CONTACT_PATH = f"/run/pilotq/{CONTACT_FILE}"

_KEPT_SECONDS = 600  # Kubernetes removes a Job so long after its end.
_LEAVING_SECONDS = 5  # After its jobs have saved, an agent needs this long to hand them back.
_OURS = {
    "metadata": ("name", "namespace"),
    "spec": ("containers", "restartPolicy", "activeDeadlineSeconds", "terminationGracePeriodSeconds", "hostname"),
    "container": ("name", "image", "command", "args"),
}
_EXAMPLE = 'spec.nodeSelector.disk = "ssd"'


def job_manifest(site: Site, request: BlockRequest, directives: Iterable[str]) -> dict[str, Any]:
    labels = {"app.kubernetes.io/managed-by": "pilotq", BLOCK_LABEL: request.id}
    volumes = _volumes(site)
    container = _container(site, request)
    container["volumeMounts"] = [{"name": f"v{index}", "mountPath": path} for index, path in enumerate(volumes)]
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": math.ceil(site.grace) + _LEAVING_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # Only the scheduler's user can enter the workdir.
        "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()},
        "volumes": [{"name": f"v{index}", **source} for index, source in enumerate(volumes.values())],
    }
    if request.walltime:  # A Job's own deadline would count the time in the queue too.
        spec["activeDeadlineSeconds"] = math.ceil(request.walltime)
    pod: dict[str, Any] = {"metadata": {"labels": dict(labels)}, "spec": spec, "container": container}
    for line in directives:
        _merge(pod, read_directive(line))
    pod["spec"]["containers"] = [pod.pop("container")]
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": request.id, "labels": labels},
        "spec": {
            "completionMode": "Indexed",
            **dict.fromkeys(("completions", "parallelism"), request.nodes),
            **_failure_policy(request.nodes),
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": pod,
        },
    }


def secret_name(site: Site) -> str:
    return "pilotq-" + hashlib.sha256(os.fsencode(f"{os.getuid()}:{site.name}:{site.workdir}")).hexdigest()[:12]


def read_directive(line: str) -> dict[str, Any]:
    """A directive is a line of TOML that sets something in the pod's `metadata`, its `spec` or its `container`."""
    try:
        tables = tomllib.loads(line)
    except (ValueError, RecursionError):
        tables = {}
    if not tables or not all(name in _OURS and isinstance(table, dict) for name, table in tables.items()):
        raise BadInput(f"directives: can't read {line[:80]!r}; set a field of {', '.join(_OURS)}, as in {_EXAMPLE}")
    for name, table in tables.items():
        for key in table.keys() & set(_OURS[name]):
            raise BadInput(f"directives: {name}.{key} is not allowed, because pilotq sets it")
    return tables


def is_mounted(site: Site, path: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in site.volumes)


def _container(site: Site, request: BlockRequest) -> dict[str, Any]:
    memory = mebibytes(site.memory_per_node)
    amounts = {"cpu": site.cores_per_node, "memory": memory and f"{memory}Mi", GPU: site.gpus_per_node}
    amounts = {name: str(amount) for name, amount in amounts.items() if amount}
    # The last two give the image's variables to the jobs, and put its PATH before theirs.
    env = {JOB: request.id, PODS: str(request.nodes), "PILOTQ_INHERITED": "PATH", "PILOTQ_SET_BY_SETUP": "PATH"}
    return {
        "name": "agent",
        "image": site.image,
        # Kubernetes expands $(NAME) in a command, and reads $$ as one dollar sign.
        "command": ["/bin/bash", f"{site.workdir}/blocks/{request.id}.sh".replace("$", "$$")],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "resources": {"requests": amounts, "limits": dict(amounts)},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _volumes(site: Site) -> dict[str, dict[str, Any]]:
    """Returns the source of each folder that is mounted."""
    return {
        **{path: _source(text) for path, text in (site.volumes or {site.workdir: site.workdir}).items()},
        # Only this pod's user can see the file, but root owns it.
        os.path.dirname(CONTACT_PATH): {"secret": {"secretName": secret_name(site), "defaultMode": 0o444}},
        "/dev/shm": {"emptyDir": {"medium": "Memory"}},  # It would have only 64M.
    }


def _source(text: str) -> dict[str, Any]:
    if text.startswith("/"):
        return {"hostPath": {"path": text, "type": "Directory"}}
    server, colon, path = text.partition(":")
    return {"nfs": {"server": server, "path": path}} if colon else {"persistentVolumeClaim": {"claimName": text}}


def _failure_policy(pods: int) -> dict[str, Any]:
    """No pod is replaced, and the end of one leaves the others running."""
    if pods > 1:
        return {"backoffLimitPerIndex": 0}
    # With this rule, the Job still tells of an eviction when its pod is gone.
    evicted = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return {"backoffLimit": 0, "podFailurePolicy": {"rules": [evicted]}}


def _merge(target: dict[str, Any], added: dict[str, Any]) -> None:
    for key, value in added.items():
        if isinstance(value, dict) and isinstance(target.get(key), dict):
            _merge(target[key], value)
        elif isinstance(value, list) and isinstance(target.get(key), list):
            target[key] += value
        else:
            target[key] = value
