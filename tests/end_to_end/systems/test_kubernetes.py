"""Blocks on a real Kubernetes, whose pods are processes. The scheduler has only the rights of the manifests."""

import contextlib
import json
import secrets
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from pilotq.config.settings import parse_settings
from pilotq.lrm.registry import effective
from support import clusters
from support.basics import ROOT, wait_for
from support.systems import SCRIPTS, SystemStage

pytestmark = pytest.mark.cluster

MANIFESTS = ROOT / "kubernetes"
POD = "pod=$(kubectl get pods -l pilotq/block=$id -o jsonpath={.items[0].metadata.name})\n"
EVICT = """echo '{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "'$pod'"}}' |
kubectl create --raw /api/v1/namespaces/$NAMESPACE/pods/$pod/eviction -f -"""
# Each way has a line for bash, and what `why` then says.
WAYS = {
    "delete": (POD + "kubectl delete pod $pod --wait=false", "its pod was deleted"),
    "evict": (POD + EVICT, "its pod was evicted"),
    "deadline": (POD + """kubectl patch pod $pod -p '{"spec": {"activeDeadlineSeconds": 1}}'""", "DeadlineExceeded"),
    "force": (POD + "kubectl delete pod $pod --force --grace-period=0", "its pod was deleted"),
    "delete the Job": ("kubectl delete job $id --wait=false", "was lost"),
}


class Namespace(SystemStage):
    def shell(self, line, **options):
        start = f'kubectl() {{ command kubectl --namespace={self.name} "$@"; }}\n'
        return super().shell(start + line, NAMESPACE=self.name, **options)

    def enter(self):
        """Makes the namespace, and the user's kubeconfig for it."""
        self.name = f"lab-{secrets.token_hex(3)}"
        rights = f"""
            kubectl create namespace $NAMESPACE >&2
            kubectl create --dry-run=client -o json -f {MANIFESTS}/pilotq.yaml >{self.lab.dir}/all.json"""
        self.shell(rights)
        text = (self.lab.dir / "all.json").read_text().replace("}\n{", "},{")
        self.objects = {(one["kind"], one["metadata"]["name"]): one for one in json.loads(f"[{text}]")}
        self.create(*(self.objects[kind, "pilotq"] for kind in ("ServiceAccount", "Role", "RoleBinding")))
        config = json.loads(self.shell("kubectl config view --raw -o json"))
        config["users"][0]["user"]["token"] = self.shell("kubectl create token pilotq").strip()
        config["contexts"][0]["context"]["namespace"] = self.name
        self.lab.env |= {"KUBECONFIG": str(self.lab.write("kubeconfig", json.dumps(config)))}
        self.lab.env |= {"KUBECACHEDIR": self.cluster.env["KUBECACHEDIR"]}
        self.lab.env["PATH"] += f":{clusters.KUBERNETES_PREFIX}/bin"

    def create(self, *objects):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.cluster.run(["kubectl", f"--namespace={self.name}", "create", "-f-"], input=text, check=True)

    def configure(self, **settings):
        self.lab.configure(cluster={"lrm": "kubernetes", "image": "lab", "poll_interval": "1s"} | settings)


@pytest.fixture(scope="module")
def cluster():
    with clusters.kubernetes() as cluster:
        yield cluster


@pytest.fixture
def pods(cluster, lab):
    stage = Namespace(lab, cluster)
    stage.enter()
    yield stage
    lab.run("down")
    wait_for(lambda: not stage.queue(), "the pods to end", 60, 0.3)
    assert "pilotq-" not in stage.shell("kubectl get secrets -o name")


def test_a_batch_runs_with_what_init_prints_and_the_passwords_stay_in_a_secret(pods, lab, cluster):
    everything = lab.run("init", env=lab.env | {"KUBECONFIG": cluster.env["KUBECONFIG"]}).stdout
    assert 'context = "test"' in everything and "cores_per_node = 7" in everything
    pods.shell("kubectl create quota all --hard=requests.cpu=2")
    assert pods.init(max_nodes=3)["queue"] == pods.name
    said = lab.run("check").stdout
    assert "a job ran on pq-" in said and "allows you 2" in said
    shown = lab.run("run --batch b --array 1-50 -- sh -c", "echo {index}; [ {index} != 1 ] || env >env").stdout
    assert sorted(map(int, shown.split())) == list(range(1, 51))

    pods.hold("held", 1)
    wait_for(lambda: lab.jobs("held")["1"]["state"] == "running")
    seen = [pods.shell("kubectl get jobs,pods,events -o yaml; kubectl describe secrets"), *lab.lines("env")]
    seen += (path.read_text() for path in (lab.home / "sites").rglob("*") if path.suffix in (".sh", ".json"))
    for process in lab.processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # A passing kubectl may have ended by now.
            seen.append(" ".join(process.cmdline()))
    assert not [
        text for text in seen for url in (lab.contact.amqp, lab.contact.redis) if urlsplit(url).password in text
    ]


def test_jobs_have_the_images_programs_and_python(pods, lab):
    lab.write("image/only-there", "#!/bin/sh\necho found\n").chmod(0o755)
    path = f"{lab.dir}/image:{Path(sys.executable).parent}:/usr/bin:/bin"
    pods.configure(directives=[f'container.env = [{{name = "PATH", value = "{path}"}}]'])
    assert lab.run("run -- only-there").stdout == "found\n"
    call = "import pilotq\nwith pilotq.Executor() as pool: print(pool.submit(lambda: 6 * 7).result())"
    assert lab.python(call) == "42\n"


def test_a_block_of_several_pods_has_its_claim_and_outlives_one(pods, lab):
    size = {"accessModes": ["ReadWriteMany"], "storageClassName": pods.name}
    volume = size | {"capacity": {"storage": "1Gi"}, "hostPath": {"path": str(lab.dir)}}
    claim = size | {"resources": {"requests": {"storage": "1Gi"}}}
    pods.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": pods.name}, "spec": volume},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "work"}, "spec": claim},
    )
    places = {"volumes": {str(lab.dir): "work"}, "workdir": "a $(b) 'c'"}
    pods.configure(
        node_granularity=2,
        max_nodes=2,
        gpus_per_node=1,
        directives=['container.env = [{name = "A", value = "b"}]'],
        **places,
    )
    lab.run("submit --batch b --gpus 1 --array 1-2 -- sh -c", f"echo $A $CUDA_VISIBLE_DEVICES >> ran; {lab.until()}")
    wait_for(lambda: lab.lines("ran") == ["b 0", "b 0"], "both to run", 90)
    (block,) = pods.blocks()
    pods.shell(POD + "kubectl delete pod $pod", id=block["id"])
    lab.open()
    lab.run("wait b")
    assert Counter(job["attempts"] for job in lab.jobs("b").values()) == {1: 1, 2: 1}
    assert {job["block"] for job in lab.jobs("b").values()} == {block["id"]}


@pytest.mark.parametrize("way", WAYS)
def test_the_jobs_of_a_lost_pod_are_requeued_and_why_says_so(pods, way):
    line, words = WAYS[way]
    pods.configure(cores_per_node=3, max_nodes=1, shared_nodes=False)
    pods.end_a_block("b", line, [{"command": script.format(work="./work")} for script in SCRIPTS], 3)
    pods.why("b/1", words)
    assert pods.site().get("health", "ok") == "ok"


@pytest.mark.parametrize(
    ("settings", "before", "words", "advice"),
    [
        ({"image": "missing"}, "", 'Back-off pulling image "missing"', "check image (now missing)"),
        ({"cores_per_node": 9}, "", "4 Insufficient cpu", "cores_per_node (9)"),
        ({}, "kubectl create quota q --hard=pods=0", "exceeded quota: q", "quota has no room"),
        ({}, "kubectl create quota q --hard=limits.memory=1Gi", "must specify limits.memory", "set memory_per_node"),
        ({"volumes": {"/": "absent"}}, "", 'persistentvolumeclaim "absent" not found', "in volumes"),
    ],
)
def test_why_tells_what_keeps_a_pod_from_starting(pods, lab, settings, before, words, advice):
    pods.shell(before)
    pods.configure(shared_nodes=False, **settings)
    lab.run("submit --batch b -- true")
    assert advice in pods.why("b", words)
    assert lab.jobs("b")["1"]["attempts"] == 0


def test_why_tells_of_a_suspended_job(pods, lab):
    pods.configure(cores_per_node=9)
    lab.run("submit --batch b --cores 9 -- true")
    wait_for(pods.queue, "a pod", 60, 0.3)
    pods.shell("""kubectl patch job $id -p '{"spec": {"suspend": true}}'""", id=pods.blocks()[0]["id"])
    pods.why("b", "Job suspended")


def test_a_pod_that_has_lost_its_job_ends_with_its_block(pods, lab):
    pods.configure()
    pods.hold("held", 1)
    wait_for(lambda: lab.jobs("held")["1"]["state"] == "running")
    pods.shell("kubectl delete job $id --cascade=orphan", id=pods.blocks()[0]["id"])
    assert pods.queue()  # The fixture checks that `down` ends it.


def test_the_manifests_are_accepted_and_hold_no_password(pods):
    configure = f"{MANIFESTS}/configure --namespace $NAMESPACE"
    pods.shell(f"{configure}; kubectl apply --dry-run=server --validate=strict -f {MANIFESTS}/pilotq.yaml")
    assert "already exists" in pods.shell(f"! {configure} 2>&1")
    keys = json.loads(pods.shell("kubectl get secret pilotq -o json"))["data"].keys()
    text = json.dumps([*pods.objects.values()])
    assert all(f'"{key}"' in text for key in keys) and "requirepass" not in text
    (site,) = parse_settings(pods.objects["ConfigMap", "pilotq"]["data"]["pilotq.toml"]).sites.values()
    assert ("PersistentVolumeClaim", effective(site).volumes["/work"]) in pods.objects
