"""Several settings files under one set of servers."""

import json
import shutil

import pytest
import tomli_w


@pytest.fixture
def projects(lab):
    """Returns a function that runs a command in the project `a` or `b`. Each has a site `main`, and one licence."""

    def configure(name, value):
        site = {"lrm": "local", "cores_per_node": 2, "env": {"OF": value}}
        settings = {"broker": {"namespace": lab.namespace}, "resources": {"licence": 1}, "sites": {"main": site}}
        lab.write(f"{name}/pilotq.toml", tomli_w.dumps(settings))

    def run(name, line, *more, **options):
        return lab.run(line, *more, cwd=lab.dir / name, **options)

    for name in "ab":
        configure(name, name)
    run.configure = configure
    return run


def test_each_batch_keeps_its_own_projects_settings_and_pools(lab, projects):
    projects("a", "submit --batch first --array 1-3 --uses licence -- sh -c", f"{lab.until()}; echo $OF")
    lab.wait_until("first", running=1)
    said = projects("b", "run --batch second --sites main --uses licence -- sh -c", "echo $OF $PILOTQ_SITE").stdout
    assert said == "b main\n" and lab.jobs("second")["1"]["site"] == "main"
    projects.configure("b", "edited")
    assert projects("b", "run -- printenv OF").stdout == "edited\n"
    lab.open()
    projects("b", "wait first")
    assert projects("a", "logs last").stdout == "a\na\na\n" and lab.jobs("first")["1"]["requeues"] == 0
    projects("b", "retry first --state done --name 1 --memory 10M")
    projects("b", "wait first")
    assert projects("b", "logs first/1").stdout == "a\n"


def test_listings_and_names_are_the_projects_own(lab, projects):
    projects("a", "run --batch first -- true")
    projects("b", "run --batch second -- true")
    listed = projects("a", "batches").stdout
    assert "first" in listed and "second" not in listed and "1 more batch is in other projects" in listed
    assert "second" in projects("a", "batches --all").stdout
    for options, done, sites in [("", 1, ["main"]), ("--all", 2, ["main", "main@1"])]:
        status = json.loads(projects("b", f"status --json {options}").stdout)
        assert (status["jobs"]["done"], sorted(status["sites"])) == (done, sites)
    for options in ("--name other", "--update"):
        refused = projects("b", f"run --batch first {options} -- true", status=2).stderr
        assert f"belongs to the project {lab.dir}/a/pilotq.toml" in refused
    projects("a", "run --batch report --after fir* -- true")
    projects("b", "run --batch firm --update -- false", status=1)
    assert lab.jobs("report")["1"]["state"] == "done"
    shutil.move(lab.dir / "b", lab.dir / "moved")
    assert "second" in projects("moved", "batches").stdout


def test_without_settings_it_says_that_the_cluster_is_not_used(private_lab):
    lab = private_lab
    (lab.dir / "pilotq.toml").unlink()
    lab.write("bin/sbatch", "").chmod(0o755)
    lab.env["PATH"] = f"{lab.dir}/bin:{lab.env['PATH']}"
    assert "run on this machine and not on the cluster. `pilotq init`" in lab.run("run -- true").stderr
