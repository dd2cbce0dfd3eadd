"""The adapter for a site with no batch system. A block is a detached process on the site's own machine."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...remote.outcome import Outcome
from ..adapter import Adapter, Listed, last_match, nonblank_lines, unreadable
from ..model import BlockRequest, BlockStatus

# A block's id is HOST:PID:START, so a recycled pid, or the same pid on another login node, is never mistaken for it.
_IDENTIFY = r"""
identify() {
    local stat
    read -r stat 2>/dev/null <"/proc/$1/stat" || return
    set -- "$1" ${stat##*) }
    [[ $2 != [ZX] ]] && identity=$host:$1:${21}
}
set -f
read -r host </proc/sys/kernel/hostname || exit
"""
# The block records itself before it runs anything, so it is found by name even if its submitter dies.
_BECOME_BLOCK = r"""
identify $$ && (umask 077 && echo "$identity" >"$1.pid") || exit
echo "$identity"
exec bash "./$1.sh" >/dev/null 2>&1
"""
# Without job control, a background process and all of its jobs would ignore SIGINT.
_START = r"""
id=$(set -m; setsid bash -c "$1" block "$2" </dev/null &) && [[ $id ]] && echo "$id"
"""
_LIST = r"""
while (($#)); do
    name=$1 id=$2
    shift 2
    [[ $id ]] || read -r id 2>/dev/null <"$folder/$name.pid" || continue
    IFS=: read -r where pid _ <<<"$id"
    if [[ $where != "$host" ]]; then state=elsewhere
    elif identify "$pid" && [[ $identity == "$id" ]]; then state=running
    else state=ended
    fi
    echo "$name $id $state"
done
"""
# TERM goes to the whole process group, so that it reaches set-up commands too. CONT lets a stopped process handle it.
# A block on another login node can't be signalled. If it is still running, the ledger tells its agent to exit.
_CANCEL = r"""
for id; do
    IFS=: read -r where pid _ <<<"$id"
    if [[ $where == "$host" ]] && identify "$pid" && [[ $identity == "$id" ]]; then
        kill -TERM -- "-$pid" 2>/dev/null && kill -CONT -- "-$pid" 2>/dev/null
    fi
done
exit 0
"""


class Local(Adapter):
    unsupported = ("queue", "project", "directives", "exclusive", "parallel_environment")
    one_machine = True

    def defaults(self) -> dict[str, Any]:
        site = self.site
        defaults = {"max_block_time": None, "max_nodes": site.node_granularity, "min_work": 0.0, "poll_interval": 5.0}
        if site.ssh:
            return defaults
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return defaults | {
            "poll_interval": 1.0,
            "cores_per_node": len(os.sched_getaffinity(0)),
            "memory_per_node": memory,
        }

    def options(self, request: BlockRequest) -> list[list[str]]:
        return []

    def submit_argv(self, request: BlockRequest) -> list[str]:
        return ["bash", "-c", _START, "start", _IDENTIFY + _BECOME_BLOCK, request.id]

    def parse_id(self, stdout: str) -> str | None:
        return last_match(r"([^\s:]+:\d+:\d+)", stdout)

    def status_argv(self, blocks: Mapping[str, str | None], user: str) -> list[str]:
        pairs = [word for name, lrm_id in blocks.items() for word in (name, lrm_id or "")]
        return ["bash", "-c", f"folder=$1; shift{_IDENTIFY}{_LIST}", "list", f"{self.site.workdir}/blocks", *pairs]

    def parse_status(self, outcome: Outcome) -> list[Listed]:
        rows = [line.split() for line in nonblank_lines(outcome.stdout)]
        if outcome.status or any(len(row) != 3 or row[2] not in ("running", "ended", "elsewhere") for row in rows):
            raise unreadable(outcome)
        return [Listed(name, _status(lrm_id, word)) for name, lrm_id, word in rows]

    def cancel_argv(self, lrm_ids: Sequence[str]) -> list[str]:
        return ["bash", "-c", _IDENTIFY + _CANCEL, "cancel", *lrm_ids]


def _status(lrm_id: str, word: str) -> BlockStatus:
    if word == "elsewhere":
        return BlockStatus(lrm_id, "unknown", f"it was started on another host, {lrm_id.partition(':')[0]}")
    return BlockStatus(lrm_id, "running") if word == "running" else BlockStatus(lrm_id, "ended", "its process ended")
