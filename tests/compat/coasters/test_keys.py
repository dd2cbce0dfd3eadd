"""What each of Coasters' keys becomes."""

import pytest

from pilotq.config.errors import BadInput
from pilotq.config.site import Overallocation


def test_keys_keep_their_meaning(load_pool):
    site, _ = load_pool(
        queue="short", project="P 1", jobsPerNode=8, maxNodes=12, nodeGranularity=4, slots=3, spread=0.5,
        maxTime=7200, reserve=30, maxWorkerIdleTime=45, internalHostname="head.example.org",
        lowOverallocation=5, highOverAllocation=2, overallocationDecayFactor="1e-2",
        extra='<workdirectory>/w</workdirectory><scratch>/s</scratch><profile namespace="env" key="Ab">c d</profile>',
    )  # fmt: skip
    assert (site.lrm, site.queue, site.project, site.address) == ("slurm", "short", "P 1", "head.example.org")
    assert (site.cores_per_node, site.max_block_nodes, site.node_granularity, site.max_blocks) == (8, 12, 4, 3)
    assert (site.spread, site.max_block_time, site.reserve, site.idle_timeout) == (0.5, 7200, 30, 45)
    assert site.overallocation == Overallocation(5, 2, 0.01)
    assert (site.workdir, site.scratch, site.env) == ("/w", "/s", {"Ab": "c d"})


@pytest.mark.parametrize("key", ["jobsPerNode", "workersPerNode", "COASTERSPERNODE"])
def test_every_spelling_of_jobs_per_node(load_pool, key):
    assert load_pool(**{key: 6})[0].cores_per_node == 6


def test_a_node_has_one_core_unless_stated_even_on_this_machine(load_pool):
    assert load_pool("local:local")[0].cores_per_node == 1


@pytest.mark.parametrize("text", ["5", "00:05", "0:05:00", " 5.0 "])
def test_maxwalltime_is_minutes(load_pool, text):
    assert load_pool(maxwalltime=text)[0].job_time == 300


@pytest.mark.parametrize(("text", "jobs"), [("1.98", 199), (".63", 64), ("0.29", 30), ("0.0799", 8), ("off", None)])
def test_throttle(load_pool, text, jobs):
    assert load_pool(jobThrottle=text)[0].max_jobs == jobs


@pytest.mark.parametrize(
    ("profiles", "nodes"),
    [
        ({"slots": 3, "maxNodes": 10}, 30),
        ({"slots": 3, "maxNodes": 10, "nodeGranularity": 4}, 24),
        ({"slots": 3, "maxNodes": 10, "jobThrottle": 0.63, "jobsPerNode": 8}, 8),
        ({"slots": 3, "maxNodes": 10, "jobThrottle": 9}, 30),
        ({"jobThrottle": 0.03, "nodeGranularity": 64}, 64),
        ({"slots": 1, "maxNodes": 2, "nodeGranularity": 8}, 8),
        ({"maxNodes": 100}, 100),
        ({}, 16),
    ],
)
def test_max_nodes_is_the_tightest_stated_bound_and_is_explained(load_pool, profiles, nodes):
    site, notices = load_pool(**profiles)
    assert site.max_nodes == nodes
    assert f"max_nodes, the total over all blocks, is {nodes}:" in notices


def test_htcondor_gets_its_nodes_as_blocks_of_one(load_pool):
    site, _ = load_pool("local:condor", slots=3, maxNodes=10, nodeGranularity=10)
    assert (site.lrm, site.max_nodes, site.max_blocks, site.widest_block) == ("htcondor", 30, 30, 1)


def test_blocks_hold_the_stated_job_time(load_pool):
    site, notices = load_pool(maxwalltime="03:00:00")
    assert site.longest_job >= site.job_time == 10800
    assert "maxtime is not stated" in notices

    site, notices = load_pool(maxwalltime=30, maxtime=1800)
    assert (site.job_time, site.max_block_time) == (None, 1800)
    assert "maxwalltime is left out" in notices


@pytest.mark.parametrize(
    ("jobmanager", "url", "lrm", "ssh", "notice"),
    [
        ("local:local", "localhost", "local", None, ""),
        ("LOCAL:PBS", "none", "pbs", None, "Torque"),
        ("local:lsf", "head.example.org", "lsf", None, "url is left out"),
        ("ssh-cl:sge", "me@head.example.org", "sge", "me@head.example.org", ""),
        ("ssh:local", "ssh://head.example.org:2222", "local", "head.example.org", "Port 2222"),
        ("gt2:gt2:slurm", "head.example.org:2119/jobmanager-slurm", "slurm", "head.example.org", "out of service"),
        ("gt2:gt2", "head.example.org/jobmanager-condor", "htcondor", "head.example.org", "out of service"),
    ],
)
def test_jobmanager(load_pool, jobmanager, url, lrm, ssh, notice):
    site, notices = load_pool(jobmanager, url=url)
    assert (site.lrm, site.ssh) == (lrm, ssh)
    assert notice in notices


def test_passive_workers_make_a_manual_site(load_pool):
    site, notices = load_pool(workerManager="passive", queue="short")
    assert (site.lrm, site.queue) == ("manual", None)
    assert "'queue' is left out" in notices


def test_options_pass_through_to_their_own_batch_system(load_pool):
    keys = {"slurm.qos": "a\n b", "slurm.exclusive": "true", "slurm.time": 5, "condor.+Group": '"a;b"'}
    site, notices = load_pool(providerAttributes="slurm.contiguous; slurm.gres=gpu:1;", **keys)
    assert site.directives == ("--contiguous", "--gres=gpu:1", "--qos='a b'")
    assert site.exclusive
    assert "'slurm.time' is left out" in notices
    assert "'condor.+Group' is left out" in notices
    assert load_pool("local:condor", **keys)[0].directives == ('+Group = "a;b"',)


def test_cray_and_blue_gene(load_pool):
    site, notices = load_pool("local:pbs", providerAttributes="pbs.aprun;pbs.mpp;depth=24;pbs.resources=advres=r.1")
    assert (site.launcher, site.directives) == ("aprun", ("-l advres=r.1",))
    assert "'pbs.mpp' is left out" in notices
    assert "'depth' is left out" in notices
    site, _ = load_pool("local:cobalt", kernelprofile="zeptoos", alcfbgpnat="true")
    assert (site.directives, site.env) == (("--kernel zeptoos",), {"ZOID_ENABLE_NAT": "true"})


def test_unknown_and_repeated_keys_are_named_with_their_lines(load_pool):
    site, notices = load_pool(jobsPerNod=2, workersPerNode=3, jobsPerNode=4, extra="<colour>red</colour>")
    assert site.cores_per_node == 4
    assert ":3: 'jobsPerNod' is left out" in notices
    assert "did you mean jobspernode?" in notices
    assert ":4: 'workersPerNode' is left out: line 5 sets it again" in notices
    assert ":6: 'colour' is left out" in notices


@pytest.mark.parametrize("form", ["$BASE", "${BASE}", "{env.BASE}"])
def test_variables_are_filled_in_or_reported(load_pool, monkeypatch, form):
    workdir = f"<workdirectory>{form}/work</workdirectory>"
    monkeypatch.setenv("BASE", "/base")
    assert load_pool(extra=workdir)[0].workdir == "/base/work"
    monkeypatch.delenv("BASE")
    site, notices = load_pool(extra=workdir)
    assert "BASE" not in site.workdir
    assert "$BASE is not set" in notices
    with pytest.raises(BadInput, match=r"sites.xml:3: 'project': \$BASE is not set; set it"):
        load_pool(project=form)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *[("slots", value) for value in ("0", "-1", "1.5", "ten", "1,000", "9" * 5000)],
        *[("maxtime", value) for value in ("0", "30:00", "1h", "nan")],
        *[("jobThrottle", "0,63"), ("spread", "1.5"), ("lowOverallocation", "0.5"), ("maxwalltime", "1:2:3:4")],
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_value_is_refused_with_its_line_and_the_cure(load_pool, key, value):
    with pytest.raises(BadInput, match=rf"sites.xml:3: {key} is '{value[:10]}.*; write "):
        load_pool(**{key: value})


@pytest.mark.parametrize(
    ("jobmanager", "url", "cause"),
    [
        ("local:loadleveler", "none", "unknown batch system 'loadleveler'"),
        ("pigeon:pbs", "none", "can't reach a site by 'pigeon'"),
        ("ssh:pbs", "none", "needs the site's host"),
        ("ssh:pbs", "-v", "needs the site's host"),
        ("", "none", "jobmanager is missing"),
    ],
)
def test_a_bad_route_is_refused(load_pool, jobmanager, url, cause):
    with pytest.raises(BadInput, match=f"sites.xml:2: .*{cause}"):
        load_pool(jobmanager, url=url)
