"""The adapters for OpenPBS, Flux and Kubernetes, against what the real commands printed.

Each case runs on the real system where that is installed, and always on its output in `captured/`.
With CAPTURE=1, the real runs write those files anew.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from pilotq.config.contact import Contact
from pilotq.config.settings import parse_settings
from pilotq.lrm.advice import advise
from pilotq.lrm.discovery.info import Choice
from pilotq.lrm.discovery.queues import WITH_LIMITS
from pilotq.lrm.discovery.settings import settings_for
from pilotq.lrm.limits import Limit, limit_named
from pilotq.lrm.model import BlockRequest, BlockStatus
from pilotq.remote.errors import SubmitRefused
from pilotq.remote.outcome import Outcome
from pilotq.remote.runner import LocalRunner
from support import clusters
from support.basics import wait_for

CAPTURED = Path(__file__).with_name("captured")


class Case(NamedTuple):
    state: str  # This is a block's state, or "refused".
    words: str = ""
    advice: str = ""
    limit: Limit | None = None
    settings: dict = {}  # noqa: RUF012
    nodes: int = 1
    walltime: int = 300
    before: str = ""  # These two are lines for bash. The second runs once the block does, with its id in $id.
    then: str = ""


SHORT = {"queue": "short"}
POD = "pod=$(kubectl get pods -l pilotq/block=$id -o jsonpath={.items[0].metadata.name})\n"
EVICT = """echo '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "'$pod'"}}' |
kubectl create --raw /api/v1/namespaces/default/pods/$pod/eviction -f -; kubectl wait --for=delete pod/$pod"""
CASES = {
    "pbs": {
        "running": Case("running", nodes=4, settings={"cores_per_node": 8}),
        "deleted": Case("ended", then="qdel $id"),
        "held": Case("stuck", "held (u)", "qrls", settings={"directives": ("-h",)}),
        "too-large": Case("queued", "Can Never Run", "cores_per_node", Limit.UNCLEAR, {"cores_per_node": 99}),
        "too-wide": Case("queued", "Not enough total nodes", "max_block_nodes", Limit.WIDTH, nodes=9),
        "too-long": Case("refused", "violates queue", "max_block_time", Limit.UNCLEAR, SHORT, walltime=3600),
        "unrouted": Case("ended", settings={"queue": "route"}, nodes=3),
        "no-queue": Case("refused", "Unknown queue", "set queue", settings={"queue": "absent"}),
    },
    "flux": {
        "running": Case("running", nodes=2, settings={"gpus_per_node": 1}),
        "cancelled": Case("ended", "CANCELED", then="flux cancel $id"),
        "timed-out": Case("ended", "TIMEOUT", walltime=2),
        "held": Case("stuck", "urgency 0", "flux job urgency", settings={"directives": ("--urgency=hold",)}),
        "too-large": Case("refused", "unsatisfiable", "cores_per_node", Limit.UNCLEAR, {"cores_per_node": 99}),
        "too-wide": Case("refused", "exceeds policy limit", "max_block_nodes", Limit.WIDTH, SHORT, 3),
        "too-long": Case("refused", "exceeds policy limit", "max_block_time", Limit.LENGTH, SHORT, walltime=3600),
        "no-queue": Case("refused", "Invalid queue", "set queue", settings={"queue": "absent"}),
    },
    "kubernetes": {
        "running": Case("running", nodes=2, settings={"max_block_nodes": 2}),
        "finished": Case("ended", "Completed", settings={"env": {"STAND_IN_RUNS": "exit"}}),
        "deleted": Case("ended", "its pod was deleted", then=POD + "kubectl delete pod $pod"),
        "evicted": Case("ended", "its pod was evicted", then=POD + EVICT),
        "timed-out": Case("ended", "DeadlineExceeded", walltime=1),
        "no-image": Case("stuck", "ImagePullBackOff", "check image", settings={"image": "missing"}),
        "too-large": Case("queued", "4 Insufficient cpu", "cores_per_node", settings={"cores_per_node": 99}),
        "no-folder": Case("queued", "FailedMount", "in volumes", settings={"volumes": {"/tmp": "/absent"}}),
        "quota": Case(
            "queued",
            "exceeded quota",
            "quota has no room",
            settings={"queue": "full"},
            before="kubectl create namespace full; kubectl -n full create quota q --hard=pods=0",
        ),
        "no-queue": Case("refused", '"absent" not found', "set queue", settings={"queue": "absent"}),
    },
}
FOUND = {
    "pbs": ("route", {"queue": "route", "cores_per_node": 8, "max_block_nodes": 2, "max_block_time": 600}),
    "flux": ("short", {"queue": "short", "max_nodes": 4, "max_block_nodes": 2, "max_block_time": 600}),
    "kubernetes": (None, {"queue": "default", "context": "test", "cores_per_node": 7, "shared_nodes": True}),
}
EVERY_CASE = [(lrm, name) for lrm, cases in CASES.items() for name in cases]


def play(system, name, case, settle):
    """`settle` gets the block's id and a function that says whether the status is right yet."""
    try:
        lrm_id = system.submit(BlockRequest(f"pq-{name}", case.nodes, case.walltime))
    except SubmitRefused as error:
        status = BlockStatus("", "refused", str(error))
    else:

        def look(state=case.state, words=case.words):
            status = system.status({f"pq-{name}": lrm_id}).get(f"pq-{name}", BlockStatus(lrm_id, "ended"))
            return (status.lrm_id, status.state) == (lrm_id, state) and words in status.reason and status

        status = settle(lrm_id, look)
        system.cancel([lrm_id])
    assert status and status.state == case.state and case.words in status.reason
    assert case.advice in (advise(system.site, status.reason) or "")
    assert limit_named(status.reason, refused=case.state == "refused") is case.limit


def discover(lrm, ask):
    queue, wanted = FOUND[lrm]
    text, _ = settings_for(WITH_LIMITS[lrm](ask, Choice(queue)))
    assert wanted.items() <= vars(parse_settings(text).sites[lrm]).items()


def read(lrm, name):
    records = json.loads((CAPTURED / lrm / f"{name}.json").read_text())
    return [Outcome(one["status"], "\n".join(one["stdout"]), "\n".join(one["stderr"])) for one in records]


def write(lrm, name, outcomes):
    if os.environ.get("CAPTURE"):
        records = [
            one._asdict() | {"stdout": one.stdout.split("\n"), "stderr": one.stderr.split("\n")} for one in outcomes
        ]
        (CAPTURED / lrm).mkdir(parents=True, exist_ok=True)
        (CAPTURED / lrm / f"{name}.json").write_text(json.dumps(records, indent=0) + "\n")


@pytest.mark.parametrize(("lrm", "name"), EVERY_CASE)
def test_captured_blocks(answering, lrm, name):
    case = CASES[lrm][name]
    play(answering(lrm, *read(lrm, name), **case.settings), name, case, lambda _, look: look())


@pytest.mark.parametrize("lrm", FOUND)
def test_captured_queues(lrm):
    outcomes = iter(read(lrm, "init"))
    discover(lrm, lambda _: next(outcomes).stdout)


def test_pbs_gives_back_every_vnode_of_a_host(bench, monkeypatch):
    (bench.dir / "listing").write_text(read("pbs", "running")[1].stdout)
    bench.command("qstat", f"cat {bench.dir}/listing")
    folder = bench.command("pbs_release_nodes", f'echo "$@" >{bench.dir}/released')
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    bench.system("pbs").give_back("7.ctl", ["node2.example.org", "node4"])
    assert sorted((bench.dir / "released").read_text().split()) == ["-j", "7.ctl", "node2", "node4[0]", "node4[1]"]


@pytest.fixture(scope="module", params=CASES)
def cluster(request):
    with getattr(clusters, request.param)() as cluster:
        yield cluster


@pytest.mark.cluster
def test_the_real_systems(bench, cluster):
    lrm, outcomes = cluster.name, []
    login = cluster.env | {"PATH": f"{cluster.env['PATH'].partition(':')[0]}:/usr/bin:/bin", "HOME": str(bench.dir)}

    class Capturing(LocalRunner):
        def run(self, argv, stdin=None, timeout=None, cwd=None, env=None):
            outcomes.append(super().run([*map(str, cluster.on()), *argv], stdin, timeout, cwd, login))
            return outcomes[-1]

    for name, case in CASES[lrm].items():
        system = bench.system(lrm, Capturing, **case.settings)
        cluster.run(["bash", "-ec", case.before], check=True)
        if case.state != "refused":
            system.write_contact(Contact("amqp://", "redis://"))
        outcomes.clear()

        def settle(lrm_id, look, name=name, case=case):
            if case.then:
                wait_for(lambda: look("running", ""), f"{name} to run", 60, 0.3)
                cluster.run(["env", f"id={lrm_id}", "bash", "-ec", case.then], check=True)
            status = wait_for(look, f"{name} to be {case.state}", 60, 0.3)
            del outcomes[1:-1]
            return status

        try:
            play(system, name, case, settle)
        finally:
            print(name, *outcomes[-1:])
        write(lrm, name, outcomes)
    outcomes.clear()
    discover(lrm, lambda argv: Capturing(system.site).run(argv).stdout)
    write(lrm, "init", outcomes)
