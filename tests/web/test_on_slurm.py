"""The pages of a campaign on a real Slurm, in a real browser, through a port that a real ssh forwards."""

import contextlib
import re
import socket
import subprocess

import psutil
import pytest
from playwright.sync_api import expect

from support.basics import wait_for
from support.browser import tile
from support.sshd import sshd

pytestmark = pytest.mark.cluster


@contextlib.contextmanager
def forwarded(server, port):
    """Yields the local port that leads to `port`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        local = probe.getsockname()[1]
    forwarding = ["-o", "ExitOnForwardFailure=yes", "-L", f"127.0.0.1:{local}:127.0.0.1:{port}"]
    with subprocess.Popen(
        ["ssh", "-F", server.config, "-N", *forwarding, server.host], stdin=subprocess.DEVNULL
    ) as ssh:
        try:
            connections = psutil.Process(ssh.pid).net_connections
            wait_for(lambda: any(one.status == psutil.CONN_LISTEN for one in connections()), "ssh to listen")
            yield local
        finally:
            ssh.kill()


def boxes(page, job):
    links = page.locator("#picture a").filter(has=page.locator("title", has_text=f"{job}\n"))
    return links.evaluate_all("links => links.map(link => link.getBoundingClientRect().toJSON())")


def test_a_block_of_several_nodes_is_watched_through_a_forwarded_port(on_slurm, slurm_cluster, page):
    lab = on_slurm
    site = {"lrm": "slurm", "cores_per_node": 2, "poll_interval": "1s"}
    lab.configure(
        cluster=site | {"node_granularity": 3, "max_nodes": 3},
        gpu=site | {"queue": "short", "gpus_per_node": 2, "max_nodes": 1, "max_block_time": "10m"},
    )
    web = lab.start("web --port 0", stdout=subprocess.PIPE)
    slurm_cluster.run(["scontrol", "update", "PartitionName=main", "State=DOWN"], check=True)
    jobs = [{"name": "wide", "nodes": 2, "cores": 2}, {"name": "narrow"}]
    lab.run("submit --batch training --gpus 0.25 --array 1-2 -- sh -c", lab.until())
    lab.run("submit --batch b", lab.jsonl(job | {"command": lab.until()} for job in jobs))
    port = re.search(r":(\d+)/", web.stdout.readline())[1]
    with sshd() as server, forwarded(server, port) as local:
        page.clock.install()
        page.goto(f"http://127.0.0.1:{local}/?token={(lab.home / 'web-token').read_text().strip()}")
        expect(page.locator("#batches")).to_contain_text("pending: at cluster, 1 block (3 nodes) queued for")
        expect(page.locator("#sites")).to_contain_text("no agent: 2 jobs could run here; waiting for 1 block to start")

        expect(tile(page, "busy gpus")).to_have_text("0.5 of 2")
        slurm_cluster.run(["scontrol", "update", "PartitionName=main", "State=UP"], check=True)
        expect(tile(page, "busy cores")).to_have_text("7 of 8")
        expect(page.locator("#sites .state")).to_have_text(["ok", "ok"])
        expect(page.locator("#picture .names")).to_contain_text("3 \N{MULTIPLICATION SIGN} 2 cores")
        expect(page.locator("#picture title", has_text="running, ")).to_have_count(3)
        wide, (narrow,) = boxes(page, "b/wide"), boxes(page, "b/narrow")
        assert len({box["top"] for box in (*wide, narrow)}) == 3
        assert [box["height"] for box in wide] == pytest.approx([2 * narrow["height"]] * 2, abs=2)

        page.get_by_role("link", name="b", exact=True).click()
        page.locator("[data-tile=running]").click()
        expect(page.locator("#jobs td.name")).to_have_text(["wide", "narrow"])
        page.get_by_role("searchbox").fill("wi")
        page.get_by_role("searchbox").press("Enter")
        expect(page.locator("#jobs td.name")).to_have_text(["wide"])
        page.get_by_role("link", name="wide").click()
        expect(page.locator("#attempt")).to_contain_text(lab.reader.job("b/wide").fields["hosts"])
        assert page.url.startswith(f"http://127.0.0.1:{local}/job?")

        # A stalled tunnel gives the browser no error, so only the page's own timer can notice it.
        server.freeze()
        wait_for(lambda: page.clock.run_for(5000) or page.locator("#pulse.off").count(), "the page to notice")
        expect(page.locator("#pulse")).to_have_text("not live: pilotq web does not answer")
        page.goto("about:blank")
    lab.open()
