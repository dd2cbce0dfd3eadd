"""What becomes of the jobs when the home's disk fills up, is damaged or moved, and backups and archives."""

import contextlib
import json
import pickle
import shutil
import sqlite3

import psutil
import pytest

from pilotq.servers import service
from pilotq.servers.programs import append_log
from support.basics import wait_for
from support.faults.disk import filled, small_disk
from support.faults.outage import assert_carries_on, kill_everything, start_work
from support.lab import Lab
from support.recount import Dump, discrepancies
from support.slow_disk import slow_disk


def move_home(lab, folder):
    lab.env["PILOTQ_HOME"], lab.home = str(folder), folder / lab.namespace


@pytest.mark.slow
def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    with small_disk(tmp_path / "disk", 64) as is_mounted:
        if not is_mounted:
            pytest.skip("mounting a small disk needs root")
        with contextlib.closing(Lab(tmp_path)) as lab:
            move_home(lab, tmp_path / "disk")
            lab.configure(mine={"lrm": "manual"})
            lab.run("submit --batch b --array 1-3 -- true")
            for _ in ("while the servers run", "while they are down"):
                with filled(tmp_path / "disk"):
                    for line in ("submit --array 1-5000 -- true", "status"):
                        said = lab.run(line, status=3, timeout=45).stderr
                        assert f"there is no room in {lab.home}: No space left on device" in said
                wait_for(lambda: lab.run("status", status=None).returncode == 0, "the servers to be back")
                assert [(batch["name"], batch["total"]) for batch in lab.rows("batches")] == [("b", 3)]
                lab.run("down")


def test_a_log_that_ends_in_zeros_opens_by_itself(private_lab):
    lab = private_lab
    lab.local(cores=2)
    blocks = start_work(lab, 2)
    kill_everything(lab)
    with append_log.logs(append_log.folder(lab.home))[-1].open("ab") as log:
        log.write(b"*1\r\n$5\r\nMULTI\r\n*4\r\n$4\r\nHS" + bytes(5000))
    lab.run("status")
    assert_carries_on(lab, blocks)
    assert [path.read_bytes()[-5000:] for path in lab.home.glob("servers/damaged/*/*.incr.aof")] == [bytes(5000)]


def test_repair_recovers_what_is_before_and_after_the_damage(private_lab):
    lab, command = private_lab, "sh -c 'echo $PILOTQ_JOB >> ran; echo $PILOTQ_JOB'"
    lab.run(f"run --batch before --array 1-3 -- {command}")
    lab.run(f"submit --batch across --array 1-3 --max-running 1 -- sh -c '{lab.until()}; echo $PILOTQ_JOB'")
    lab.wait_until("across", running=1)
    assert "nothing was changed" in lab.run("repair").stdout
    lab.run("run --batch hit -- echo the-damage-is-here")
    lab.open()
    lab.run(f"run --batch later --after across --array 1-2 -- {command}")
    lab.run(f"submit --batch open --max-running 1 --array 1-2 -- sh -c '{lab.until('last')}'")
    lab.run("down")
    log = append_log.logs(append_log.folder(lab.home))[-1]
    data = log.read_bytes()
    at = data.rindex(b"the-damage-is-here")
    log.write_bytes(damaged := data[: at - 200] + bytes(300) + data[at + 100 :])

    said = lab.run("status", status=3).stderr
    assert "is damaged. `pilotq repair`" in said and len(said.splitlines()) <= 2
    report = lab.run("repair").stdout
    assert "Lost: 1 job of the batch hit, such as hit/1" in report and "pilotq resume open" in report
    assert "of the batch later: 2 jobs and 2 results" in report
    assert [path.read_bytes() for path in lab.home.glob(f"servers/damaged/*/{log.name}")] == [damaged]
    batches = {batch["name"]: (batch["jobs"]["done"], batch["max_running"]) for batch in lab.rows("batches")}
    assert batches == {"before": (3, None), "across": (3, 1), "later": (2, None), "open": (0, 1)}
    assert lab.run("logs across").stdout + lab.run("logs later/2").stdout == "across/1\nacross/2\nacross/3\nlater/2\n"
    lab.open("last")
    lab.run("resume open")
    lab.run("wait open")
    assert len(lab.lines("ran")) == 5 and not discrepancies(Dump.of(lab.reader.store))


def test_repair_recovers_what_came_after_a_damaged_snapshot(private_lab):
    lab, folder = private_lab, append_log.folder(private_lab.home)
    lab.run("run --batch before -- true")
    lab.run("redis-cli bgrewriteaof")
    wait_for(lambda: ".2.base" in (folder / append_log.MANIFEST).read_text(), "the snapshot")
    lab.run("run --batch after -- echo kept")
    lab.run("down")
    data = (snapshot := max(folder.glob("*.base.*"))).read_bytes()
    snapshot.write_bytes(data[:1000] + bytes(300) + data[1300:])
    assert "`pilotq repair`" in lab.run("status", status=3).stderr
    report = lab.run("repair").stdout
    assert "Lost: Redis's snapshot" in report and "of the batch after: 1 job and 1 result" in report
    assert [batch["name"] for batch in lab.rows("batches")] == ["after"] and lab.run("logs after").stdout == "kept\n"
    assert lab.run("run -- echo new").stdout == "new\n"


def test_a_snapshot_on_which_redis_crashes_is_called_damaged(private_lab):
    lab = private_lab
    lab.configure({"autostart": False}, local={"lrm": "local"})
    lab.run("submit --batch b -- true")
    data = (snapshot := max(append_log.folder(lab.home).glob("*.base.*"))).read_bytes()
    snapshot.write_bytes(data[:9] + bytes(300) + data[9:])  # Redis reads these as the same empty key many times.
    assert "`pilotq repair`" in lab.run("status", status=3).stderr
    log = (lab.home / "logs/redis.log").read_text(errors="replace")
    assert append_log.crashed_on_snapshot(log)
    assert not append_log.crashed_on_snapshot(log.replace("RDB has duplicated key", "Out Of Memory allocating"))
    assert "Lost: Redis's snapshot" in lab.run("repair").stdout
    assert [batch["name"] for batch in lab.rows("batches")] == ["b"]


def test_a_backup_of_a_running_campaign_is_restored_elsewhere_and_a_moved_home_works(private_lab, tmp_path):
    lab, first = private_lab, private_lab.home.parent
    lab.local(cores=2)
    lab.run("run --batch old -- echo kept")
    blocks = start_work(lab, 2)
    assert "would be overwritten" in lab.run("backup pilotq.toml", status=2).stderr
    for _ in ("a new file", "over the earlier backup"):
        lab.run("backup copy.tar.gz")
    assert (lab.dir / "copy.tar.gz").stat().st_mode & 0o077 == 0
    assert "run `pilotq down` first" in lab.run("restore copy.tar.gz", status=2).stderr
    assert_carries_on(lab, blocks)
    lab.run("down")

    lab.write("cut.tar.gz", (lab.dir / "copy.tar.gz").read_bytes()[:-4])
    for name in ("cut.tar.gz", "pilotq.toml"):
        assert "is not a file that `pilotq backup` wrote" in lab.run("restore", name, status=2).stderr
    assert [path.name for path in first.iterdir()] == [lab.namespace]

    shutil.move(first, tmp_path / "moved here")
    move_home(lab, tmp_path / "moved here")
    assert lab.run("logs old").stdout == "kept\n" and lab.run("run -- echo new").stdout == "new\n"
    lab.run("down")
    shutil.rmtree(tmp_path / "moved here")

    move_home(lab, tmp_path / "restored")
    assert "restored old, b" in lab.run("restore copy.tar.gz").stderr
    lab.run("wait b")
    assert lab.run("logs old").stdout == "kept\n" and not first.exists()
    assert sorted(job["attempts"] for job in lab.jobs("b").values()) == [1, 1, 2, 2]


@pytest.mark.timeout(400)
def test_a_hung_server_is_restarted_but_not_one_that_waits_for_its_disk(private_lab, tmp_path):
    lab = private_lab
    variables, stall = slow_disk(tmp_path, lab.home / "servers" / "redis")
    (tmp_path / "bin").mkdir()
    real = lab.run("redis-cli --version") and json.loads((lab.home / "servers/request.json").read_text())["programs"]
    lab.run("down")
    settings = " ".join(f"{name}={value}" for name, value in variables.items())
    (wrapper := tmp_path / "bin/redis-server").write_text(
        f'#!/bin/sh\nexec /usr/bin/env {settings} {real["redis"]} "$@"'
    )
    wrapper.chmod(0o700)
    lab.env |= variables | {"PATH": f"{wrapper.parent}:{lab.env['PATH']}"}
    lab.local(cores=2, lease="10m")
    blocks, before = start_work(lab, 2), service.processes(lab.home)
    psutil.Process(before["rabbitmq"]).suspend()
    stall.touch()
    try:
        # Both fall silent together, so Redis would be killed at the same time as RabbitMQ.
        wait_for(
            lambda: service.processes(lab.home).get("rabbitmq") not in (None, before["rabbitmq"]), "a restart", 150
        )
        wait_for(lambda: json.loads(max(lab.home.glob("servers/state.*")).read_text())["phase"] == "up", "RabbitMQ")
    finally:
        stall.unlink()
    assert service.processes(lab.home)["redis"] == before["redis"]
    assert_carries_on(lab, blocks)


@pytest.mark.slow
def test_a_server_that_hangs_while_it_starts_is_restarted(private_lab):
    lab = private_lab
    lab.local(cores=2)
    command = lab.start("run -- touch ran")
    starting = psutil.Process(wait_for(lambda: service.processes(lab.home).get("rabbitmq"), "RabbitMQ", 150))
    wait_for(lambda: starting.name().startswith("beam"), "Erlang", interval=0.01)
    starting.suspend()
    assert command.wait(150) == 0
    assert (lab.dir / "ran").exists()
    assert service.processes(lab.home)["rabbitmq"] != starting.pid


def test_archive_keeps_jobs_and_output_and_frees_the_ledger(lab):
    command = """echo out{n}; echo err >&2; echo '{"loss": '{n}'}' > $PILOTQ_RESULT; exit $(({n} - 1))"""
    lab.run("run --batch b --param n=1-2 -- sh -c", command, status=1)
    lab.python("import pilotq\nwith pilotq.Executor(batch='calls') as pool: pool.submit(bytes, 5000)")
    lab.run("submit --batch open -- sh -c", lab.until())
    before = lab.jobs("b")
    assert "not finished" in lab.run("archive open all.db", status=2).stderr
    assert "name another file" in lab.run("archive b pilotq.toml", status=2).stderr
    for batch in ("b", "calls"):
        lab.run(f"archive {batch} all.db")
    assert [batch.name for batch in lab.reader.batches()] == ["open"]
    lab.run("run --batch own --stdout own.txt -- echo mine")
    assert "stays in those files" in lab.run("archive own own.db").stderr and lab.lines("own.txt") == ["mine"]
    lab.run("run --batch b -- true")
    assert "already holds another batch named b" in lab.run("archive b all.db", status=2).stderr
    with contextlib.closing(sqlite3.connect(lab.dir / "all.db")) as database:
        query = "select state, json_extract(params, '$.n'), json_extract(result, '$.loss'), stdout, stderr from jobs"
        assert database.execute(f"{query} where batch = 'b'").fetchall() == [
            ("done", "1", 1, b"out1\n", b"err\n"),
            ("failed", "2", 2, b"out2\n", b"err\n"),
        ]
        database.row_factory = sqlite3.Row
        first, _, call = database.execute("select * from jobs")
        assert set(first.keys()) >= next(iter(before.values())).keys() and pickle.loads(call["value"]) == bytes(5000)


def test_archive_and_backup_copy_all_output_or_change_nothing(private_lab):
    lab = private_lab
    lab.local(workdir="scratch")
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -o id-%j\n")
    lab.run("run --batch b --retries 1 -- sh -c", "echo run $PILOTQ_ATTEMPT; [ $PILOTQ_ATTEMPT = 2 ]")
    lab.run("backup whole.tar.gz")
    lab.run("run job.sh")
    lab.run("down")
    (lab.dir / "scratch").rename(lab.dir / "unmounted")
    assert "Nothing was archived" in lab.run("archive b b.db", status=1).stderr
    assert "holds output of the batch b" in lab.run("backup part.tar.gz", status=1).stderr
    assert not (lab.dir / "b.db").exists() and not (lab.dir / "part.tar.gz").exists()

    lab.run("down")
    lab.run("restore whole.tar.gz")
    assert lab.json("status")["sites"]["local"]["blocks"] == 0
    lab.run("run job.sh")
    assert len(list(lab.dir.glob("id-*"))) == 2
    lab.run("archive b b.db")
    with contextlib.closing(sqlite3.connect(lab.dir / "b.db")) as database:
        outputs = database.execute("select stdout from earlier_runs union all select stdout from jobs").fetchall()
    assert outputs == [(b"run 1\n",), (b"run 2\n",)]


def test_what_is_forgotten_leaves_the_files_of_redis(private_lab):
    lab = private_lab
    lab.run(
        "run --batch b --on-end", "printf %s%s SEC RET", "--", "sh", "-c", "printf %s%s SEC RET >&2; false", status=1
    )
    wait_for(lambda: any(path.read_text() for path in lab.home.glob("logs/on-end/*")), "the command of --on-end")
    lab.run("forget b")
    lab.run("down")
    assert [path for path in lab.home.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []
