"""Reads the nodes of a Kubernetes cluster, and a namespace's quotas."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from ...remote.errors import SiteError
from ..adapters.kubernetes.adapter import kubectl_argv
from ..adapters.kubernetes.manifest import GPU
from .info import DAMAGED, Ask, Choice, Node, QueueInfo

# Other pods run on every node, so a suggested pod has at most this many cores, and leaves some of the node to them.
_MOST_CORES, _SHARE = 8, 0.9
_UNITS = {"m": 1e-3, "": 1} | {letter: 1000**power for power, letter in enumerate("kMGTP", 1)}
_UNITS |= {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", 1)}
_QUOTAS = {"cpu": ("cpu", 1), "memory": ("mem", 1 << 20), GPU: ("gres/gpu", 1), "pods": ("node", 1)}


def kubernetes(ask: Ask, choice: Choice) -> QueueInfo:
    def read(script: str) -> Any:
        return json.loads(ask(kubectl_argv(choice.context, choice.queue, f"k {script} --output=json")))

    try:
        context = read("config view --minify")["contexts"][0]
        info = QueueInfo("kubernetes", choice.queue or context["context"].get("namespace", "default"), shared=True)
        info.own_settings = {"context": context["name"], "image": "pilotq"}
        info.notices = ["set image to one that has this version of pilotq, and workdir to a folder that pods can mount"]
        for quota in read("get resourcequotas")["items"]:
            _add_quota(info, {} if quota["spec"].keys() & {"scopes", "scopeSelector"} else quota["spec"]["hard"])
        with contextlib.suppress(SiteError):  # Many users may not list the nodes.
            for node in read("get nodes")["items"]:
                _add_node(info, node)
    except (*DAMAGED, IndexError):
        raise SiteError("its answer is unreadable") from None
    return info


def _add_quota(info: QueueInfo, hard: Mapping[str, str]) -> None:
    most = dict(info.most_in_all)
    for key, text in hard.items():
        if known := _QUOTAS.get(re.sub(r"^(requests\.|limits\.|count/)", "", key)):
            name, unit = known
            amount = int(_quantity(text) / unit)
            most[name] = min(amount, most.get(name, amount))
    info.most_in_all = most


def _add_node(info: QueueInfo, node: Mapping[str, Any]) -> None:
    is_tainted = any(taint["effect"] != "PreferNoSchedule" for taint in node["spec"].get("taints", ()))
    has = {name: _quantity(text) for name, text in node["status"]["allocatable"].items()}
    if not is_tainted and has["cpu"]:
        usable = max(int(has["cpu"] * _SHARE), 1)
        cores = min(usable, _MOST_CORES)
        pods = usable // cores
        memory = int(has["memory"] * min(cores / has["cpu"], _SHARE)) >> 20
        info.nodes[Node(cores, memory, int(has.get(GPU, 0)) // pods)] += pods


def _quantity(text: str) -> float:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?(?:e\d)?)(\w{0,2})", text, re.ASCII)
    return float(found[1]) * _UNITS.get(found[2], 0) if found else 0
