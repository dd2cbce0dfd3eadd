"""The adapter for Kubernetes."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....config.contact import CONTACT_FILE
from ....config.errors import BadInput
from ....config.site import MOST_SMALL_BLOCKS, Site
from ....remote.outcome import Outcome
from ...adapter import Adapter, ContactStore, Listed, last_match, unreadable
from ...model import BlockRequest
from .manifest import BLOCK_LABEL, CONTACT_PATH, is_mounted, job_manifest, read_directive, secret_name
from .status import blocks_in

# With no settings, kubectl would send everything to whoever listens on this machine's port 8080.
_START = r"""
set -o pipefail
context=$1 namespace=$2
shift 2
k() { kubectl ${context:+"--context=$context"} ${namespace:+"--namespace=$namespace"} "$@"; }
[[ $KUBERNETES_SERVICE_HOST && -r /var/run/secrets/kubernetes.io/serviceaccount/token ]] ||
    k config view --minify >/dev/null || exit
"""
# Some users may not read events, and then only learn less.
_LIST = r"""
k get jobs,pods --selector="$1" --output=json || exit
warnings=$(k get events --field-selector=type=Warning --output=json 2>/dev/null) && printf '%s\n' "$warnings"
exit 0
"""
# A Job that someone deleted with --cascade=orphan has left its pods. Not every user may delete those.
_CANCEL = r"""
k delete jobs --ignore-not-found --wait=false "${@:2}" || exit
k delete pods --ignore-not-found --wait=false --selector="$1" >/dev/null 2>&1
exit 0
"""
# A Job is accepted even if its pods will be refused, so a pod is tried too.
_TRY = 'k create --dry-run=server --filename=- <<<"$1" >/dev/null'
# Without --server-side, kubectl would keep a copy of the secret in an annotation.
_STORE = f"""
k create secret generic "$1" --from-file={CONTACT_FILE}=/dev/stdin --dry-run=client --output=json |
    k apply --server-side --force-conflicts --filename=-
"""
_NAME = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_UNREACHED = re.compile(r"Unable to connect|InternalError|ServiceUnavailable|EOF|AlreadyExists|deadline exceeded")


class Kubernetes(Adapter):
    prefix = "#"
    several_queues = False
    launchers = ("pods",)
    own_settings = ("image", "volumes", "context")
    unsupported = ("project", "exclusive", "parallel_environment", "ssh")

    def defaults(self) -> dict[str, Any]:
        return {"shared_nodes": True, "python": "python3", "max_blocks": max(self.site.max_nodes, MOST_SMALL_BLOCKS)}

    def effective(self) -> Site:
        """A block has one pod unless the settings ask for more, because pods don't start together."""
        site = super().effective()
        is_unstated = site.max_block_nodes is None and site.node_granularity == 1
        return replace(site, max_block_nodes=1) if is_unstated else site

    def check(self) -> None:
        super().check()
        site = self.site
        if not site.image or site.image.split() != [site.image]:
            raise BadInput('name an image that has bash and pilotq, as in image = "registry.example.org/lab/pilotq:1"')
        if site.queue and not re.fullmatch(_NAME, site.queue):
            raise BadInput("queue is a namespace, whose name has only small letters, digits and -")
        for folder, source in site.volumes.items():
            if not (folder.startswith("/") and source):
                raise BadInput('volumes: give each folder\'s whole path and its claim, as in { "/work" = "lab-work" }')
        if site.volumes and not is_mounted(site, site.workdir):
            raise BadInput(f"pods can't see the workdir {site.workdir}; set workdir to a folder in one of the volumes")
        for line in self.directives():
            read_directive(line)

    def grants_parts(self) -> bool:
        return True

    def launcher(self, nodes: int) -> str:
        return "pods"

    def options(self, request: BlockRequest) -> list[list[str]]:
        return []

    def header(self, request: BlockRequest) -> list[str]:
        lines = [f"{key}: {json.dumps(value, default=str)}" for key, value in self._manifest(request).items()]
        return ["# Submitted with this manifest:", *(f"#   {line}" for line in lines)]

    def contact_store(self) -> ContactStore:
        name = secret_name(self.site)
        return ContactStore(
            CONTACT_PATH, self._kubectl(_STORE, name), self._kubectl('k delete secret --ignore-not-found "$1"', name)
        )

    def trial_argv(self, request: BlockRequest) -> list[str]:
        job = self._manifest(request)
        template = job["spec"]["template"]
        pod = {"apiVersion": "v1", "kind": "Pod", **template, "metadata": template["metadata"] | {"name": request.id}}
        return self._kubectl(_TRY, json.dumps({"apiVersion": "v1", "kind": "List", "items": [job, pod]}, default=str))

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return self._kubectl("k create --filename=- --output=name")

    def submit_input(self, request: BlockRequest, script: str) -> str:
        return json.dumps(self._manifest(request), default=str)

    def parse_id(self, stdout: str) -> str | None:
        return last_match(rf"job\.batch/({_NAME})", stdout)

    def refused(self, outcome: Outcome) -> bool:
        return super().refused(outcome) and not _UNREACHED.search(outcome.stderr)

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        return self._kubectl(_LIST, _selector(blocks))

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        try:
            text = outcome.stdout.strip()
            listing, end = json.JSONDecoder().raw_decode(text)
            events = json.loads(text[end:])["items"] if text[end:] else []
            if outcome.status == 0:
                return blocks_in(listing["items"] + events)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise unreadable(outcome)

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return self._kubectl(_CANCEL, _selector(lrm_ids), *lrm_ids)

    def _manifest(self, request: BlockRequest) -> dict[str, Any]:
        return job_manifest(self.site, request, self.directives())

    def _kubectl(self, script: str, *arguments: str) -> list[str]:
        return kubectl_argv(self.site.context, self.site.queue, script, *arguments)


def _selector(blocks: Iterable[str]) -> str:
    return f"{BLOCK_LABEL} in ({','.join(blocks)})"


def kubectl_argv(context: str | None, namespace: str | None, script: str, *arguments: str) -> list[str]:
    """Returns a command that runs a bash script, in which `k` is kubectl for this context and namespace."""
    return ["bash", "-c", _START + script, "kubectl", context or "", namespace or "", *arguments]
