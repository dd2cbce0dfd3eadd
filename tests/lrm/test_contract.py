"""What every adapter must do, whether it is built in or comes from another package."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pilotq.config.contact import Contact
from pilotq.config.errors import BadInput
from pilotq.config.site import Site
from pilotq.lrm.model import BlockRequest
from pilotq.lrm.registry import BUILT_IN, adapter_for, check_site, effective
from pilotq.remote.errors import SiteError, SubmitRefused
from pilotq.remote.outcome import Outcome

# This is written against the first release, so it must never change.
PLUGIN = """
from pilotq.lrm.adapter import Adapter, Listed, last_match, nonblank_lines, stated, unreadable
from pilotq.lrm.model import BlockStatus


class Toy(Adapter):
    prefix = "#TOY"

    def options(self, request):
        return stated(("--name", request.id), ("--queue", self.site.queue), ("--project", self.site.project))

    def submit_argv(self, request):
        return ["toysub", *self.arguments(request), f"{request.id}.sh"]

    def parse_id(self, stdout):
        return last_match(r"job (\\d+)", stdout)

    def status_argv(self, blocks, user):
        return ["toystat", user]

    def parse_status(self, outcome):
        rows = [line.split() for line in nonblank_lines(outcome.stdout)]
        if outcome.status or any(len(row) != 3 for row in rows):
            raise unreadable(outcome)
        return [Listed(name, BlockStatus(job, "running" if word == "R" else "unknown")) for job, name, word in rows]

    def cancel_argv(self, lrm_ids):
        return ["toydel", *lrm_ids]
"""
PBS_RECORD = "Job Id: 7.srv\n    Job_Name = pq-1\n    job_state = {}\n"
POD_RECORD = '{"items": [{"kind": "Pod", "metadata": {"labels": {"pilotq/block": "pq-1"}}, "status": {"phase": "{}"}}]}'
# For each: what submitting prints, the id, a listing of the block with a gap for its state, and that state's word.
SAMPLES = {
    "slurm": ("7\n", "7", "7|{}|pq-1|None\n", "RUNNING"),
    "pbs": ("7.srv\n", "7.srv", PBS_RECORD, "R"),
    "torque": ("7.srv\n", "7.srv", PBS_RECORD, "R"),
    "sge": (
        "7\n",
        "7",
        "<job_info><job_list><JB_job_number>7</JB_job_number><JB_name>pq-1</JB_name><state>{}</state></job_list>"
        "</job_info>",
        "r",
    ),
    "lsf": (
        "Job <7> is submitted to queue <q>.\n",
        "7",
        '{"RECORDS": [{"JOBID": "7", "JOB_NAME": "pq-1", "STAT": "{}"}]}',
        "RUN",
    ),
    "htcondor": ("7.0 - 7.0\n", "7", '[{"ClusterId": 7, "JobBatchName": "pq-1", "JobStatus": {}}]', "2"),
    "cobalt": ("7\n", "7", "JobID  State  JobName\n=====\n7  {}  pq-1\n", "running"),
    "flux": ("\u01927\n", "f7", '{"jobs": [{"jobid": "\u01927", "name": "pq-1", "state": "{}"}]}', "RUN"),
    "kubernetes": ("job.batch/pq-1\n", "pq-1", POD_RECORD, "Running"),
    "toy": ("job 7\n", "7", "7 pq-1 {}\n", "R"),
}
REQUEST = BlockRequest("pq-1", 1, 3601)
AWKWARD = ["two words", "it's", 'say "x"', "$(touch ran)`touch ran`$HOME", "a;b#c\\", "%j[1]*"]
every_adapter = pytest.mark.parametrize("lrm", SAMPLES)


@pytest.fixture(scope="module", autouse=True)
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "toy_lrm.py").write_text(PLUGIN)
    (metadata := folder / "toy_lrm-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: toy-lrm\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[pilotq.lrm]\ntoy = toy_lrm:Toy\nlost = toy_lrm:No\nodd = json:loads\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield
    sys.modules.pop("toy_lrm", None)


def listing(lrm, word=None):
    return SAMPLES[lrm][2].replace("{}", word or SAMPLES[lrm][3])


def test_every_batch_system_is_held_to_the_contract():
    assert SAMPLES.keys() >= BUILT_IN.keys() - {"local", "manual"}


@every_adapter
def test_a_block_is_submitted_found_and_cancelled_with_one_command_each(answering, lrm):
    printed, lrm_id, *_ = SAMPLES[lrm]
    system = answering(lrm, f"Warning: your quota is 93% full\n{printed}", listing(lrm), listing(lrm), "")
    assert system.submit(REQUEST) == lrm_id
    for known in (lrm_id, None):
        found = system.status({"pq-1": known, "pq-2": "8", "pq-3": None})
        assert {name: (status.lrm_id, status.state) for name, status in found.items()} == {"pq-1": (lrm_id, "running")}
    system.cancel([lrm_id, "8"])
    system.cancel([])
    assert system.status({}) == {}
    assert len(system.runner.calls) == 4 and system.runner.calls[-1][0][-2:] == [lrm_id, "8"]


@every_adapter
def test_a_recycled_id_is_not_taken_for_a_block(answering, lrm):
    assert answering(lrm, listing(lrm)).status({"pq-2": SAMPLES[lrm][1]}) == {}


@every_adapter
def test_a_new_state_is_unknown(answering, lrm):
    word = "99" if lrm == "htcondor" else "ZZ"
    assert answering(lrm, listing(lrm, word)).status({"pq-1": None})["pq-1"].state == "unknown"


@every_adapter
def test_a_bad_listing_is_an_error_and_never_an_empty_one(answering, lrm):
    cut = SAMPLES[lrm][2].partition("{}")[0].strip()
    for outcome in [(1, "", "no server"), (1, listing(lrm), "no server"), (137, "", ""), "no server\n", cut]:
        with pytest.raises(SiteError, match="no server" if "no server" in str(outcome) else "."):
            answering(lrm, outcome).status({"pq-1": "7"})


@every_adapter
def test_a_refusal_is_told_from_a_lost_answer(answering, lrm):
    system = answering(lrm, (1, "", "account expired"))
    with pytest.raises(SubmitRefused, match="account expired"):
        system.submit(REQUEST)
    folder = Path(system.site.workdir, "blocks")
    assert list(folder.iterdir()) == []
    for outcome in [(1, "", "Socket timed out on send/recv operation"), (137, "", ""), "all is well\n"]:
        with pytest.raises(SiteError) as raised:
            answering(lrm, outcome).submit(REQUEST)
        assert not isinstance(raised.value, SubmitRefused)
        assert (folder / "pq-1.sh").exists()


@every_adapter
def test_a_failed_cancel_is_an_error(answering, lrm):
    with pytest.raises(SiteError, match="no server"):
        answering(lrm, (1, "", "no server")).cancel(["7"])


@every_adapter
def test_directives_come_first_and_the_users_last(bench, lrm):
    if lrm == "kubernetes":
        directives = ("container.resources.limits.cpu = 2", "container.env = [{name = 'A', value = 'a $b'}]")
        manifest = bench.system(lrm, directives=directives).adapter.submit_input(REQUEST, "")
        (container,) = json.loads(manifest)["spec"]["template"]["spec"]["containers"]
        assert container["resources"] == {"requests": {"cpu": "1"}, "limits": {"cpu": 2}}
        assert len(container["env"]) > 1 and container["env"][-1] == {"name": "A", "value": "a $b"}
        return
    prefix = adapter_for(lrm).prefix or "#  "
    lines = bench.system(lrm, directives=("--mine='a $b'",), project="a-b").script(REQUEST).splitlines()
    header = lines[lines.index("#!/bin/bash") + 1 : lines.index(f"{prefix} --mine='a $b'")]
    assert any("pq-1" in line for line in header) and all(line.startswith("#") for line in header)
    assert not any(line.startswith(prefix) for line in lines[len(header) + 2 :])


@every_adapter
@pytest.mark.parametrize("text", AWKWARD)
def test_queues_and_projects_stay_text(answering, lrm, text):
    if lrm == "htcondor":
        with pytest.raises(BadInput, match="accounting group"):
            answering(lrm, project=text)
        return
    if lrm == "kubernetes":
        with pytest.raises(BadInput, match="queue is a namespace"):
            answering(lrm, queue=text)
        return
    system = answering(lrm, SAMPLES[lrm][0], queue=f"q{text}", project=f"p{text}")
    system.submit(REQUEST)
    [(argv, _)] = system.runner.calls
    assert {f"q{text}", f"p{text}"} <= {word.partition("=")[2] or word for word in argv}
    assert not any(text in line for line in system.adapter.header(REQUEST))


@pytest.mark.parametrize("lrm", [*SAMPLES, "local"])
def test_paths_env_and_directives_stay_text_when_the_script_runs(bench, lrm):
    text = " ".join(AWKWARD)
    python = bench.dir / f"python {text}"
    python.symlink_to(bench.python)
    settings = {"env": {"TEXT": f"{text}\n#$ -q x\n#BSUB -q x", "STAND_IN_RUNS": "exit"}, "python": str(python)}
    if lrm == "kubernetes":
        settings |= {
            "directives": (f"metadata.annotations.x = {json.dumps(settings['env']['TEXT'])}",),
            "context": text,
        }
    elif lrm != "local":
        settings |= {"directives": (f"--x {text}", "--y\ntouch ran"), "launcher": "single"}
    if lrm not in ("local", "htcondor", "kubernetes"):
        settings |= {"queue": text, "project": text}
    system = bench.system(lrm, workdir=str(bench.dir / text), **settings)
    script = system.script(REQUEST)
    system.runner.write(f"{system.site.workdir}/blocks/pq-1.sh", script.encode())
    subprocess.run(["bash", f"{system.site.workdir}/blocks/pq-1.sh"], cwd=bench.dir, check=True)
    [agent] = bench.agents("pq-1")
    assert (agent.env["TEXT"], agent.env["PWD"]) == (settings["env"]["TEXT"], system.site.workdir)
    assert {system.site.workdir, f"{system.site.workdir}/contact.json"} & set(agent.argv)
    assert not list(bench.dir.rglob("ran")) and "\n#$ -q x" not in script and "\n#BSUB -q x" not in script


@pytest.mark.parametrize(
    ("lrm", "wanted"),
    [
        ("slurm", "--nodes=3|--cpus-per-task=4|--mem=2048M|--gres=gpu:2|--time=01:01:00|--partition=q|--exclusive"),
        ("pbs", "-l select=3:ncpus=4:mem=2048mb:ngpus=2|-l place=scatter:excl|-l walltime=01:00:01|-q q|-A p"),
        ("torque", "-l nodes=3:ppn=4:gpus=2|-l mem=6144mb|-l walltime=01:00:01|-n|-q q|-A p"),
        ("sge", "-pe mpi 12|-l h_rt=01:00:01|-l exclusive=true|-q q|-P p|-notify"),
        ("lsf", '-n 12|-R "span[ptile=4]"|-R "rusage[mem=2048MB]"|-gpu num=2|-W 1:01|-x|-q q|-P p'),
        ("flux", "--nodes=3|--nslots=3|--cores-per-slot=4|--gpus-per-slot=2|--time-limit=3601s|--queue=q|--bank=p"),
        ("cobalt", "-n 3|-t 61|-q q|-A p"),
    ],
)
def test_the_request_is_in_the_batch_systems_terms(bench, lrm, wanted):
    node = {"cores_per_node": 4, "memory_per_node": 2 << 30, "gpus_per_node": 2, "max_block_nodes": 3}
    environment = "mpi" if lrm == "sge" else None
    system = bench.system(lrm, queue="q", project="p", exclusive=True, parallel_environment=environment, **node)
    script = system.script(BlockRequest("pq-1", 3, 3601))
    assert {f"{system.adapter.prefix} {option}" for option in wanted.split("|")} <= set(script.splitlines())
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.parametrize(
    ("lrm", "directive", "kept", "dropped"),
    [
        ("slurm", "#SBATCH --mem-per-cpu=1G", "--mem-per-cpu=1G", "--mem="),
        ("pbs", "-l select=:model=big", "-l select=1:ncpus=1:mem=1024mb:model=big", "select=:"),
        ("pbs", "-l place=pack", "-l place=pack", "scatter"),
        ("torque", "#PBS -l nodes=:fast", "-l nodes=1:ppn=1:fast", "nodes=:"),
        ("sge", "-w n", "-w n", "-w e"),
        ("lsf", '-R "rusage[mem=5]"', '-R "rusage[mem=5]"', "mem=1024MB"),
        ("lsf", "-M 5", "-M 5", "-M 1024MB"),
    ],
)
def test_a_directive_replaces_or_extends_what_pilotq_asks_for(bench, lrm, directive, kept, dropped):
    system = bench.system(lrm, memory_per_node=1 << 30, directives=(directive,))
    header = system.adapter.header(REQUEST)
    assert f"{system.adapter.prefix} {kept}" in header and dropped not in "\n".join(header)


@pytest.mark.parametrize(
    ("lrm", "settings", "words"),
    [
        ("slrum", {}, "did you mean 'slurm'"),
        ("lost", {}, "failed to load"),
        ("odd", {}, "no subclass"),
        ("slurm", {"launcher": "srn"}, "did you mean 'srun'"),
        ("slurm", {"launcher": "pbsdsh"}, "does not work with slurm"),
        ("slurm", {"launcher": "single", "max_block_nodes": 2}, "a block has one node"),
        ("slurm", {"directives": ("--qos=x -t 5",)}, "set max_block_time"),
        ("slurm", {"env": {"A": "\0"}}, "NUL"),
        ("pbs", {"directives": ("-l mem=1gb,select=2",)}, "pilotq sizes blocks"),
        ("torque", {"directives": ("-N mine",)}, "found by their names"),
        ("sge", {"cores_per_node": 2}, "needs parallel_environment"),
        ("sge", {"max_block_nodes": 2}, "needs parallel_environment"),
        ("sge", {"gpus_per_node": 1}, "names GPUs its own way"),
        ("lsf", {"directives": ('-R "span[hosts=1]"',)}, "pilotq sizes blocks"),
        ("htcondor", {"directives": ("Queue 5",)}, "runs once"),
        ("htcondor", {"max_block_nodes": 2}, "a block has one node"),
        ("cobalt", {"directives": ("--mode c1",)}, "runs once"),
        ("flux", {"directives": ("-N2",)}, "pilotq sizes blocks"),
        ("slurm", {"image": "lab"}, "image has no meaning"),
        ("kubernetes", {}, "name an image"),
        ("kubernetes", {"image": "lab", "ssh": "host"}, "ssh has no meaning"),
        (
            "kubernetes",
            {"image": "lab", "volumes": {"/work": "claim"}, "workdir": "/workshop"},
            "can't see the workdir",
        ),
        ("kubernetes", {"image": "lab", "directives": ("--gpus=2",)}, "as in spec.nodeSelector"),
        ("kubernetes", {"image": "lab", "directives": ("spec.restartPolicy = 'Always'",)}, "pilotq sets it"),
        ("local", {"queue": "q"}, "queue has no meaning"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(lrm, settings, words):
    with pytest.raises(BadInput, match=r"^\[sites.a\] ") as raised:
        check_site(Site("a", lrm, **settings))
    assert words in str(raised.value)


def test_adapters_imply_their_limits():
    widths = {lrm: effective(Site("a", lrm)).widest_block for lrm in ("slurm", "sge", "htcondor", "toy")}
    assert widths == {"slurm": 16, "sge": 1, "htcondor": 1, "toy": 1}


@pytest.mark.parametrize(
    "printed",
    ["123\n", "123;name\n", "Submitted batch job 123 on cluster name\n", "sbatch: 4 nodes are down\n123;name\nbye\n"],
)
def test_sbatchs_id_is_read_and_a_cancel_reaches_its_cluster(answering, printed):
    system = answering("slurm", printed, "CLUSTER: name\n123|PENDING|pq-1|Priority\n", "", directives=("-M name",))
    lrm_id = system.submit(REQUEST)
    assert system.status({"pq-1": lrm_id})["pq-1"].reason == "Priority"
    system.cancel([lrm_id])
    assert system.runner.calls[-1][0] == ["scancel", "--clusters=name", "123"]


def test_pbs_asks_for_lost_ids_by_name(bench, monkeypatch):
    bench.command("qselect", '[[ $* == "-q @srv -u "*" -N pq-1" ]] && echo 7.srv; [[ $* != *pq-down ]]')
    folder = bench.command("qstat", f'[[ $* == "-f 6.srv 7.srv" ]] && echo {shlex.quote(listing("pbs"))}')
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    system = bench.system("pbs", queue="q@srv")
    assert system.status({"pq-0": "6.srv", "pq-1": None, "pq-2": None})["pq-1"].lrm_id == "7.srv"
    assert system.status({"pq-2": None}) == {}
    with pytest.raises(SiteError):
        system.status({"pq-down": None})


def test_lsf_passes_over_a_job_that_is_gone_but_no_other_error(answering):
    def answer(error):
        return 255, json.dumps({"RECORDS": [{"JOBID": "7", "ERROR": error}]}), ""

    assert answering("lsf", answer("Job <7> is not found")).status({"pq-1": "7"}) == {}
    with pytest.raises(SiteError, match="LSF is down"):
        answering("lsf", answer("LSF is down")).status({"pq-1": "7"})


def test_a_block_that_another_cluster_of_the_federation_runs_has_not_ended(bench):
    def states(listing):
        return [entry.status.state for entry in bench.system("slurm").adapter.parse_status(Outcome(0, listing, ""))]

    assert states("7|REVOKED|pq-1|None") == ["running"]
    assert states("7|REVOKED|pq-1|None\n7|COMPLETED|pq-1|None") == ["ended"]


def test_kubectl_without_a_cluster_is_sent_nothing(bench, monkeypatch):
    folder = bench.command("kubectl", f'echo "$1" >>{bench.dir}/calls; echo "current-context must exist" >&2; exit 1')
    monkeypatch.setenv("PATH", f"{folder}:/usr/bin:/bin")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(SiteError, match="current-context"):
        bench.system("kubernetes").write_contact(Contact("amqp://", "redis://"))
    assert (bench.dir / "calls").read_text() == "config\n"


def test_pbs_may_refuse_to_delete_a_job_that_is_exiting(bench):
    assert bench.system("pbs").adapter.cancelled(Outcome(168, "", "qdel: Request invalid for state of job 7.pbs"))
