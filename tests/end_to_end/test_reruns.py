"""Reruns follow files, and `show` tells what made a result."""

import contextlib
import hashlib
import random
import shlex
import shutil
import sqlite3
import subprocess

import pytest

from support.basics import wait_for
from support.lab import PILOTQ

SAMPLES = ["s1", "s2", "s3", "s4", "s5"]


class Campaign:
    """Three stages: clean and score for each row, and then a merge. Every job adds its name to a shared log."""

    def __init__(self, lab):
        self.lab, self.rows, self.memory = lab, {"s1": 1, "s2": 1, "s3": 1}, 100
        for script in ("clean", "score"):
            lab.write(f"{script}.sh", f'echo {script} "$2"; cat "$1"\n')
        lab.write("weights/a", "1\n")
        for sample in SAMPLES:
            lab.write(f"raw/{sample}", f"{sample}\n")

    def stages(self):
        for sample, rate in self.rows.items():
            yield f"clean-{sample}", f"sh clean.sh raw/{sample} {rate} > {sample}.clean", {}
        for sample in self.rows:
            line = (
                f"(sh score.sh {sample}.clean; ls weights | while read -r w; do cat weights/$w; done) > {sample}.score"
            )
            yield f"score-{sample}", line, {"after": [f"clean-{sample}"], "reads": ["weights"]}
        yield "merge", "cat *.score > table", {"after": ["score-*"], "writes": ["table"]}

    def submit(self, option):
        common = {"memory": f"{self.memory}M"}
        jobs = [
            {"name": name, "command": f"{line}; echo {name} >> ran.log", **common, **more}
            for name, line, more in self.stages()
        ]
        before = len(self.lab.lines("ran.log"))
        done = self.lab.run(f"run --batch b {option}", self.lab.jsonl(jobs), status=None)
        return done, set(self.lab.lines("ran.log")[before:])

    def from_nothing(self, folder):
        shutil.copytree(self.lab.dir, folder, ignore=shutil.ignore_patterns("*.clean", "*.score", "table"))
        subprocess.run(["sh", "-ec", "\n".join(line for _, line, _ in self.stages())], cwd=folder, check=True)
        return (folder / "table").read_text()

    def edit(self, kind, sample, mark):
        """Returns the jobs that it makes stale or new."""
        folder = self.lab.dir

        def append(name):
            with (folder / name).open("a") as file:
                file.write(f"echo {mark}\n")

        def of(stage):
            return {f"{stage}-{one}" for one in self.rows}

        match kind:
            case "clean" | "score":
                append(f"{kind}.sh")
                return of(kind)
            case "weights":
                append(f"weights/{mark % 2}")
                return of("score")
            case "input":
                append(f"raw/{sample}")
                return {f"clean-{sample}"}
            case "cell":
                self.rows[sample] = mark + 2
                return {f"clean-{sample}"}
            case "row" if new := [one for one in SAMPLES if one not in self.rows]:
                self.rows[new[0]] = 1
                return {f"clean-{new[0]}"}
            case "output" if (folder / "table").exists():
                (folder / "table").unlink()
                return {"merge"}
            case "intermediate":
                (folder / f"{sample}.clean").unlink(missing_ok=True)
            case "touch":
                for path in [*folder.glob("*.sh"), *folder.glob("raw/*")]:
                    path.write_bytes(path.read_bytes())
            case "memory":
                self.memory += 10
        return set()

    def closure(self, stale):
        scores = {job.replace("clean", "score") for job in stale} - {"merge"}
        makers = {job.replace("score", "clean") for job in scores if not (self.lab.dir / f"{job[6:]}.clean").exists()}
        return stale | scores | makers | ({"merge"} if stale else set())


KINDS = ["clean", "score", "weights", "input", "cell", "row", "output", "intermediate", "touch", "memory"]


def test_after_random_edits_an_update_equals_a_run_from_nothing_and_reruns_no_more(lab, tmp_path):
    campaign, choice = Campaign(lab), random.Random(1)
    assert len(campaign.submit("")[1]) == 7
    rounds = [[kind] for kind in choice.sample(KINDS, len(KINDS))] + [choice.sample(KINDS, 3) for _ in range(10)]
    for number, kinds in enumerate(rounds):
        sample = choice.choice(list(campaign.rows))
        wanted = campaign.closure(set().union(*(campaign.edit(kind, sample, number) for kind in kinds)))
        done, ran = campaign.submit("")
        assert (done.returncode, ran) == (2 if wanted or "memory" in kinds else 0, set()), (kinds, done.stderr)
        done, ran = campaign.submit("--update")
        assert (done.returncode, ran) == (0, wanted), (kinds, done.stderr)
        assert (lab.dir / "table").read_text() == campaign.from_nothing(tmp_path / str(number)), kinds


def test_a_stale_result_is_named_selected_or_kept(lab):
    line = "run --batch b --array 1-2 {} -- cat in{{index}}"
    for name in ("in1", "in2"):
        lab.write(name, "old\n")
    lab.run(line.format(""))
    lab.write("in2", "new\n")
    refusal = lab.run(line.format(""), status=2).stderr
    assert all(words in refusal for words in ("b/2 read in2, which has changed", "--update", "--keep-stale"))
    lab.run(line.format("--keep-stale"))
    assert "b/2 read in2" in lab.run("why b").stdout and [row["id"] for row in lab.rows("jobs b --stale")] == ["b/2"]
    assert lab.run("retry b --stale --dry-run").stdout == "b/2\n" and lab.jobs("b")["2"]["attempts"] == 1
    lab.run("retry b --stale --env A=1")
    lab.run("wait b")
    assert lab.run("logs b").stdout == "old\nnew\n" and lab.json("show b/2")["run"]["environment"]["A"] == "1"
    assert "another folder" in lab.run(line.format(""), cwd=lab.write("sub/x", "").parent, status=2).stderr


def test_a_script_that_is_edited_while_it_runs_is_stale(lab):
    lab.write("work.sh", f"{lab.until()}; echo old\n")
    lab.run("submit --batch b -- sh work.sh")
    wait_for(lambda: "record" in lab.reader.job("b/1").fields)
    lab.write("work.sh", "echo new\n")
    assert lab.run("run --batch b --update -- sh work.sh").stdout == "new\n"


def test_another_program_on_path_or_from_setup_counts(lab):
    for name in ("old", "new", "module"):
        lab.write(f"{name}/tool", f"#!/bin/sh\necho {name}\n").chmod(0o755)
    path = lab.env["PATH"]
    for name in ("old", "new"):
        lab.env["PATH"] = f"{lab.dir}/{name}:{path}"
        assert lab.run("run --batch b --update -- tool").stdout == f"{name}\n"
    line = f"run --batch c --update --setup PATH={lab.dir}/module:$PATH -- tool"
    lab.run(line)
    lab.write("module/tool", "#!/bin/sh\necho edited\n")
    assert lab.run(line).stdout == "edited\n"


def test_show_replay_and_archive_tell_what_made_a_result(lab):
    def git(*words):
        return subprocess.check_output(["git", "-c", "user.name=a", "-c", "user.email=a@b", *words], cwd=lab.dir)

    lab.env |= {"MY_TOKEN": "hush-hush", "FLAVOUR": "mint-leaf"}
    lab.write("fit.sh", first := "echo one $FLAVOUR $OWN\n")
    has_git = shutil.which("git") and (git("init", "-q"), git("add", "fit.sh"), git("commit", "-qm", "m"))
    lab.run("run --batch a --name parent -- true")
    options = "--env OWN=it\\'s --setup 'export S_TOKEN=hush-too' --stdout out/t"
    line = f"run --batch b --name fit --update --after a {options} -- sh fit.sh"
    lab.run(line)
    lab.write("fit.sh", "echo two $FLAVOUR $OWN\n")
    lab.run(line)

    old, new = lab.json("show b/fit --attempt 1")["run"], lab.json("show --file out/t --upstream")
    script = next(one for one in old["files"] if one["path"].endswith("fit.sh"))
    assert (script["use"], script["sha256"]) == ("read", hashlib.sha256(first.encode()).hexdigest())
    assert (new["id"], new["run"]["attempt"], new["after"], new["stale"]) == ("b/fit", 2, ["a"], None)
    assert [one["id"] for one in new["upstream"]] == ["a/parent"] and new["run"]["program"].endswith("/sh")
    if has_git:
        assert old["git"] == {"commit": git("rev-parse", "HEAD").decode().strip(), "dirty": False}
        assert new["run"]["git"]["dirty"]
    shown, replay = lab.run("show b/fit").stdout, lab.run("show b/fit --script").stdout
    assert "mint-leaf" in shown and "hush" not in shown + replay and "hush" in lab.run("show b/fit --secrets").stdout
    (lab.dir / "out/t").unlink()
    subprocess.run(["bash", "-c", replay], cwd="/", env={}, check=True)
    assert lab.lines("out/t") == ["two mint-leaf it's"]

    lab.run("archive b b.db --keep")
    with contextlib.closing(sqlite3.connect(lab.dir / "b.db")) as database:
        digests = database.execute("select attempt, sha256 from run_files where path like '%fit.sh'").fetchall()
    assert len(set(digests)) == 2 and (1, script["sha256"]) in digests and lab.jobs("b")
    assert b"FLAVOUR" in (data := (lab.dir / "b.db").read_bytes()) and b"mint" not in data and b"hush" not in data


@pytest.mark.parametrize("way", ["retry", "another batch", "a new merge"])
def test_deleted_parts_are_made_again_for_a_merge(lab, way):
    def campaign():
        lab.run("submit --batch parts --update --array 1-2 -- cp raw{index} part{index}")
        batch, after = ("merge", "parts") if way == "another batch" else ("parts", "[12]")
        lab.run(f"run --batch {batch} --update --name merge --after {after} -- sh -c", "cat part* > all")

    for number in "12":
        lab.write(f"raw{number}", f"{number}\n")
    campaign()
    (lab.dir / "part2").unlink()
    lab.write("raw1", "new\n")
    if way == "a new merge":
        lab.run("forget parts/merge")
    if way == "retry":
        lab.run("retry parts --stale")
        lab.run("wait parts")
    else:
        campaign()
    assert lab.lines("all") == ["new", "2"]


def test_a_deleted_input_is_no_intermediate_file(lab):
    for name in "ab":
        lab.write(f"data/{name}", f"{name}\n")
    lab.run("run --batch b --name first -- true")
    line = "run --batch b --update --name all --after first -- sh -c", "cat data/*"
    lab.run(*line)
    (lab.dir / "data/b").unlink()
    assert lab.run(*line).stdout == "a\n"


def test_an_update_covers_the_jobs_that_a_job_has_added(private_lab):
    lab, add = private_lab, shlex.join([*PILOTQ, "submit", "--batch", "b", "--name", "part", "--", "cat", "in"])
    lab.write("in", "old\n")
    lab.write("add.sh", add)
    lab.run("run --batch b --name adds -- sh add.sh")
    lab.write("in", "new\n")
    assert "b/part read in" in lab.run("run --batch b --name adds -- sh add.sh", status=2).stderr
    assert lab.run("run --batch b --name adds --update -- sh add.sh").stdout == "new\n"


@pytest.mark.parametrize("batches", ["abc", "aaa"])
def test_no_job_starts_or_is_passed_off_after_a_stale_one(lab, batches):
    first, second, third = batches
    lab.write("raw", "1\n")
    lab.write("aside", "1\n")
    lab.run(f"run --batch {first} --name clean -- cp raw clean")
    lab.run(f"run --batch {first} --name aside -- cp aside aside.out")
    lab.run(f"run --batch {second} --name score --after {first}/cl* -- cp clean score")
    last = f"run --batch {third} --name table --after {second}/score"
    lab.write("aside", "2\n")
    for number in (2, 3):  # The last job is new at first, and then known.
        lab.write("raw", f"{number}\n")
        assert f"{first}/clean read raw, which has changed" in lab.run(f"{last} -- cp score table", status=2).stderr
        lab.run(f"{last} --update -- cp score table")
        assert (lab.lines("table"), lab.lines("aside.out")) == ([str(number)], ["1"])
    lab.write("raw", "4\n")
    lab.run(f"{last} --keep-stale -- cp score table")
    (lab.dir / "raw").unlink()
    lab.run(f"{last} --update -- cp score table")
    assert lab.lines("table") == ["3"]


def test_what_a_later_batch_writes_makes_no_earlier_job_stale(lab):
    lab.write("in.txt", "1\n")
    stages = [
        ("run --batch a -- sh -c", "cat *.txt > all"),
        ("run --batch b --after a -- sh -c", "cp all out.txt; sed -i s/1/2/ in.txt"),
        ("run --batch c --after b -- sh -c", "cp out.txt last"),
    ]
    for stage in stages * 2:
        lab.run(*stage)
    assert lab.lines("last") == ["1"]


@pytest.mark.parametrize("unfinished", ["first", "middle"])
def test_a_stale_job_is_found_while_it_or_a_later_one_runs(lab, unfinished):
    lab.write("raw", "1\n")
    waits = {"first": "", "middle": "", unfinished: f"; {lab.until()}"}
    lab.run("submit --batch a --reads raw -- sh -c", f"cp raw first{waits['first']}")
    lab.run("submit --batch b --after a -- sh -c", f"cp first middle{waits['middle']}")
    running = "a/1" if unfinished == "first" else "b/1"
    wait_for(lambda: lab.lines(unfinished) and "record" in lab.reader.job(running).fields)
    lab.write("raw", "2\n")
    last = "submit --batch c --after b {} -- cp middle last"
    assert "a/1 read raw, which has changed" in lab.run(last.format(""), status=2).stderr
    lab.run(last.format("--update"))
    lab.open()
    lab.run("wait c")
    assert lab.lines("last") == ["2"]


def test_a_running_job_that_writes_where_it_reads_holds_up_no_submission(lab):
    lab.write("data/old", "1\n")
    lab.run("submit --batch a --reads data -- sh -c", f"echo 2 > data/old; echo 2 > data/new; {lab.until()}")
    wait_for(lambda: lab.lines("data/new") and "record" in lab.reader.job("a/1").fields)
    lab.run("submit --batch b --after a -- true")


def test_a_later_stages_update_reruns_a_failure_whose_input_has_changed(lab):
    lab.write("raw", "bad\n")
    lab.run("run --batch a -- sh -c", "grep good raw > first", status=1)
    lab.write("raw", "good\n")
    assert lab.run("run --batch b --after-any a --update -- cat first").stdout == "good\n"


@pytest.mark.parametrize("lost", ["job", "file"])
def test_what_an_earlier_stage_has_lost_is_missed_by_a_later_one(lab, lost):
    lab.run("run --batch a --param s=x,y --name {s} --writes parts/{s} -- sh -c", "mkdir -p parts; touch parts/{s}")
    lab.write("data/x", "")
    lab.write("data/y", "")
    folder, reads = ("parts", "") if lost == "job" else ("data", "--reads data")
    lab.run(f"run --batch b --after a {reads} -- sh -c", f"ls {folder} > list")
    (lab.dir / folder / "x").unlink()
    if lost == "job":
        lab.run("forget a --name x")
    assert "b/1 " in lab.run("run --batch c --after b -- cat list", status=2).stderr
    assert lab.run("run --batch c --after b --update -- cat list").stdout == "y\n"
    lab.run(f"run --batch b --after a {reads} -- sh -c", f"ls {folder} > list")


@pytest.mark.parametrize("batch", ["a", "b"])
@pytest.mark.parametrize(("edit", "wanted"), [("sed -i s/^/{}/ made", ["y1"]), ("echo {} >> made", ["1", "y"])])
def test_a_job_that_edits_a_file_in_place_starts_again_from_the_makers(lab, batch, edit, wanted):
    lab.run("run --batch a --name make -- sh -c", "echo 1 > made")
    for mark in "xy":
        lab.run(f"run --batch {batch} --name edit --after a/make --update -- sh -c", edit.format(mark))
    assert lab.lines("made") == wanted


def test_a_new_job_gets_a_file_that_the_user_has_deleted_but_not_one_that_a_job_has(lab):
    lab.run("run --batch a -- sh -c", "echo 1 > kept; echo 2 > packed")
    lab.run("run --batch b --after a -- sh -c", "mv packed pack")
    lab.run("run --batch c --after b -- cp pack packed")
    (lab.dir / "kept").unlink()
    line = "run --batch d --after b {} -- sh -c"
    assert "a/1 made kept" in lab.run(line.format(""), "cat kept | wc -l", status=2).stderr
    assert lab.run(line.format("--update"), "cat kept | wc -l").stdout == "1\n"


@pytest.mark.parametrize("edit", ["echo {} >> made", "sed -i 1a{} made"])
def test_a_running_job_that_edits_a_file_makes_no_reader_stale_and_is_undone_when_replaced(lab, edit):
    lab.run("run --batch a -- sh -c", "echo 1 > made")
    lab.run("run --batch b --after a -- cp made copy")
    lab.run("submit --batch c --after b -- sh -c", f"{edit.format('x')}; {lab.until()}")
    wait_for(lambda: lab.lines("made") == ["1", "x"] and "record" in lab.reader.job("c/1").fields)
    lab.run("submit --batch d --after c -- sh -c", "cat made copy > all")
    lab.run("submit --batch c --after b --update -- sh -c", edit.format("y"))
    lab.run("wait d")
    assert lab.lines("all") == ["1", "y", "1"]


@pytest.mark.parametrize("declared", ["", "--reads made --writes made"])
def test_a_failed_jobs_edits_are_kept_for_a_retry_and_undone_for_another_command(lab, declared):
    lab.run("run --batch a -- sh -c", "echo 1 > made")
    edit = f"run --batch b --after a --update {declared} -- sh -c"
    lab.run(edit, "sed -i s/^/x/ made; false", status=1)
    lab.run("retry b")
    lab.run("wait b", status=1)
    assert lab.lines("made") == ["xx1"]
    for _ in range(2):
        lab.run(edit, "sed -i s/^/y/ made")
        assert lab.lines("made") == ["y1"]
    assert lab.jobs("a")["1"]["attempts"] == 2


def test_a_deleted_log_holds_up_no_new_job(lab):
    lab.run("run --batch a -- sh -c", "echo a >> log")
    (lab.dir / "log").unlink()
    lab.run("run --batch b --after a -- sh -c", "echo b >> log")


@pytest.mark.parametrize("batches", ["abc", "aaa"])
def test_a_retry_does_not_build_on_a_stale_result(lab, batches):
    first, second, third = batches
    lab.write("raw", "1\n")
    lab.run(f"run --batch {first} --name clean -- cp raw clean")
    lab.run(f"run --batch {second} --name score --after {first}/clean -- cp clean score")
    lab.run(f"run --batch {third} --name table --after {second}/score -- sh -c", "cd ready && cp ../score .", status=1)
    lab.write("raw", "2\n")
    (lab.dir / "ready").mkdir()
    for option in ("", "--dry-run"):
        refusal = lab.run(f"retry {third} {option}", status=2).stderr
        assert f"{first}/clean read raw, which has changed" in refusal
    for option, wanted in (("--keep-stale", "1"), ("--state done --update", "2")):
        lab.run(f"retry {third}/table {option}")
        lab.run(f"wait {third}")
        assert lab.lines("ready/score") == [wanted]


def test_a_retry_lets_no_merge_mix_old_and_new_results(lab):
    lab.write("in1", "1\n")
    lab.write("in2", "bad\n")
    lab.run("submit --batch a --array 1-2 -- sh -c", "grep -v bad in{index} > out{index}")
    lab.run("run --batch b --after a -- sh -c", "cat out1 out2 > all", status=1)
    lab.write("in1", "10\n")
    lab.write("in2", "20\n")
    for batch in "ab":
        assert "Add --update" in lab.run("retry", batch, status=2).stderr
    assert "retrying 3 jobs" in lab.run("retry a --update").stderr
    lab.run("wait b")
    assert lab.lines("all") == ["10", "20"]


@pytest.mark.parametrize("line", ["retry x --stale", "retry x --update", "retry xy --state done --update"])
def test_a_retry_reruns_the_other_stale_parents_of_all_that_it_starts(lab, line):
    for name in "xyz":
        lab.write(name, "1\n")
        lab.run(f"run --batch {name} -- cp {name} {name}.out")
    for one, other in ("xy", "yz"):
        merge = f"cat {one}.out {other}.out > {one}{other}"
        lab.run(f"run --batch {one}{other} --after {one} --after {other} -- sh -c", merge)
    for name in "xyz":
        lab.write(name, "2\n")
    lab.run(line)
    lab.run("wait xy yz")
    assert lab.lines("xy") == lab.lines("yz") == ["2", "2"]


def test_a_relative_read_is_refused_for_a_job_that_runs_in_a_folder_of_its_own(lab):
    lab.write("copy.sh", f"cat {lab.dir}/ref > copy")
    line = "run --batch b --update --inputs copy.sh --outputs copy --reads"
    assert "give its absolute path" in lab.run(f"{line} 'ref*' -- true", status=2).stderr
    for text in "12":
        lab.write("ref", f"{text}\n")
        lab.run(f"{line} {lab.dir}/ref -- sh copy.sh")
        assert lab.lines("copy") == [text]


def test_a_slip_in_a_declared_file_fails_the_job_until_the_file_is_there(lab):
    line = "run --batch b --update --reads lbi/tool.py -- echo ran"
    refused = lab.run(line, status=1)
    assert "lbi/tool.py, which does not exist" in refused.stderr and not refused.stdout
    lab.write("lbi/tool.py", "")
    assert lab.run(line).stdout == "ran\n"
    (lab.dir / "empty").mkdir()
    for harmless in ("made --writes made", "absent*", "empty", "absent --after-any b"):
        lab.run(f"run --reads {harmless} -- touch made")
