"""The adapter for Torque. It lists and cancels jobs as PBS does, but asks for nodes in its own way."""

from ..adapter import mebibytes
from ..model import BlockRequest
from .pbs import Pbs


class Torque(Pbs):
    submit_command = ("qsub",)  # Its -f has another meaning.

    def takes_nodes_back(self) -> bool:
        return False

    def resources(self, request: BlockRequest) -> list[tuple[str, object]]:
        site = self.site
        gpus = f":gpus={site.gpus_per_node}" if site.gpus_per_node else ""
        memory = None if self.directive(r"-l\s*(?:\S*,)?p?v?mem=") else mebibytes(site.memory_per_node)
        return [
            ("-l nodes=", f"{request.nodes}:ppn={site.cores_per_node}{gpus}{self.additions()}"),
            ("-l mem=", memory and f"{memory * request.nodes}mb"),  # Torque's mem is the total for all nodes.
            ("-n", site.exclusive),
        ]
