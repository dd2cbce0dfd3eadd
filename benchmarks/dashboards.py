"""What `top`, the web pages, a scrape and `report` cost with a million jobs, beside a thousand. It prints JSON Lines.

The jobs are stored and ended by the ledger's real scripts, but their agents are played and run no process.
"""

import argparse
import asyncio
import contextlib
import http.client
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from pilotq.cli.top.app import Top
from pilotq.client.session import Purpose, Session
from pilotq.client.submit.submitting import submit
from pilotq.config.settings import load_settings
from pilotq.ledger.submitting.spool import NewJob
from pilotq.servers import service
from pilotq.web.metrics import exposition

from .played_agents import play
from .pool import Pool, cpu_seconds

_ROUNDS = 5
_LISTS = {
    "first page": "",
    "last page": "page=99999999",
    "search": "search=sample-777",
    "failed": "state=failed",
    "cancelled": "state=cancelled",
    "longest first": "sort=-job.elapsed",
    "last page by name": "sort=job.name&page=99999999",
}
_SWEEP_LISTS = {"least loss first": "sort=loss"}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboards", description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--sweep", action="store_true", help="give each job two parameters and a result")
    parser.add_argument("--report", type=Path, help="keep the larger report here")
    options = parser.parse_args()
    for count in (1000, options.jobs):
        with tempfile.TemporaryDirectory(prefix="pilotq-benchmark-") as folder:
            figures = _measure(Pool(folder), count, options.sweep)
            if options.report:
                shutil.copy(Path(folder, "many.html"), options.report)
        print(json.dumps({"jobs": count} | {name: round(value, 3) for name, value in figures.items()}), flush=True)


def _measure(running, count, is_sweep):
    running.configure(cluster={"lrm": "manual", "cores_per_node": 32})
    os.environ.clear()
    os.environ.update(running.env)
    settings = load_settings(running.dir / "pilotq.toml")
    try:
        session = Session(settings, Purpose.SUBMIT, lambda text: print(text, file=sys.stderr), schedule=False)
        session.keep_alive = lambda: None
        session.editor.request_state("up")
        submit(lambda: session, session.reader.sites(), "many", (_job(number, is_sweep) for number in range(count)))
        figures = asyncio.run(_top(session, "pending"))
        play(session.store, "many", "cluster", blocks=8, nodes=8, cores=32, results=is_sweep)
        # Nothing in the ledger lists the cancelled jobs, so a search must read the whole batch to find these.
        running.time("submit --batch many", running.jsonl({"name": f"late-{n}", "command": "true"} for n in range(10)))
        running.time("cancel many")
        redis = session.store.redis
        redis.config_set("slowlog-log-slower-than", 1000, "slowlog-max-len", 100_000)
        redis.slowlog_reset()
        figures |= asyncio.run(_top(session, "ended"))
        figures["scrape s"] = statistics.median(_timed(lambda: exposition(session.reader)) for _ in range(_ROUNDS))
        figures |= _report(running) | _pages(running, _LISTS | (_SWEEP_LISTS if is_sweep else {}))
        calls = [call["duration"] / 1000 for call in redis.slowlog_get(100_000)]
        return figures | {"longest call to Redis ms": max(calls, default=1)}
    finally:
        service.shut_down(settings)


def _job(number, is_sweep):
    fields = {"name": f"sample-{number}", "command": ["./analyse", str(number)]}
    params = {"rate": 10 ** -(number % 5), "seed": number // 5}
    return NewJob(fields | ({"params": params} if is_sweep else {}), "made up")


async def _top(session, when):
    """From its start to a filled screen, and from Enter to a filled list of jobs."""
    app, began = Top(session), time.perf_counter()

    async def filled(table):
        while not any(found.row_count for found in app.screen.query(table)):
            await asyncio.sleep(0.005)

    async with app.run_test(size=(120, 40)) as pilot:
        await filled("#batches")
        first, opened = time.perf_counter() - began, []
        for _ in range(_ROUNDS):
            began = time.perf_counter()
            await pilot.press("enter")
            await filled("#jobs")
            opened.append(time.perf_counter() - began)
            await pilot.press("escape")
    return {f"top, first screen s, {when}": first, f"top, list of jobs s, {when}": statistics.median(opened)}


def _report(running):
    began, command = time.perf_counter(), running.start("report many", stderr=subprocess.DEVNULL)
    _, status, used = os.wait4(command.pid, 0)
    if status:
        raise RuntimeError("pilotq report failed")
    return {
        "report s": time.perf_counter() - began,
        "report CPU s": used.ru_utime + used.ru_stime,
        "report memory MB": used.ru_maxrss / 1000,
        "report file MB": (running.dir / "many.html").stat().st_size / 1e6,
    }


def _pages(running, lists):
    """Each list's first request goes to a new server, which has read nothing."""
    figures = {}
    for name, words in lists.items():
        with _web(running) as (process, get):
            servers = psutil.Process(process.pid), running.process("redis")
            before = sum(map(cpu_seconds, servers))
            figures |= _page(get, name, f"/jobs?batch=many&{words}")
            figures[f"{name}, CPU s"] = sum(map(cpu_seconds, servers)) - before
    with _web(running) as (process, get):
        figures |= _page(get, "batch's page", "/batch?name=many")
        figures["a job's page s"] = _timed(lambda: get("/job?id=many/sample-777"))
        figures["CSV s"] = _timed(lambda: get("/jobs.csv?batch=many"))
        for words in lists.values():
            _page(get, "", f"/jobs?batch=many&{words}")
        return figures | {"web memory MB": psutil.Process(process.pid).memory_info().rss / 1e6}


def _page(get, name, path):
    """A page with a progress bar is asked for again after 0.1 s, as the browser does."""
    began = time.perf_counter()
    page, first = get(path), time.perf_counter() - began
    while "<progress" in page:
        time.sleep(0.1)
        page = get(path)
    complete, again = time.perf_counter() - began, statistics.median(_timed(lambda: get(path)) for _ in range(_ROUNDS))
    if 'class="name"><a href="/job?' not in page:
        raise RuntimeError(f"{path} lists no job")
    return {f"{name}, first answer s": first, f"{name}, complete s": complete, f"{name}, again s": again}


@contextlib.contextmanager
def _web(running):
    with running.start("web --port 0", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            connection = http.client.HTTPConnection(re.search("//(.*)/", process.stdout.readline())[1])
            token = (running.home / "web-token").read_text().strip()

            def get(path):
                connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
                answer = connection.getresponse()
                if answer.status != http.HTTPStatus.OK:
                    raise RuntimeError(f"{path} gave the status {answer.status}")
                return answer.read().decode()

            yield process, get
        finally:
            process.terminate()


def _timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
