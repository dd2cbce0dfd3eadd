"""`pilotq web` and `pilotq report`, in a real browser."""

import os
import pty
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from pilotq.ledger.editor import Editor
from pilotq.model.states import SHOWN_STATES
from support.basics import wait_for
from support.browser import box_of, fetch, listed, tile
from support.campaign import MARKUP, NAME


def test_progress_moves_without_a_reload(campaign, web, page):
    campaign.run("submit --batch moving --array 1-6 -- sh -c", campaign.until("open"))
    page.goto(web.link)
    page.get_by_role("link", name="moving", exact=True).click()
    expect(tile(page, "running")).to_have_text("4")
    expect(page.locator("#unrun")).to_contain_text("4 of 4 cores are busy")
    expect(page.locator("#picture title", has_text="running, ")).to_have_count(4)
    page.evaluate("window.neverReloaded = true")
    page.get_by_role("searchbox").fill("half a wor")
    campaign.open()
    expect(tile(page, "done")).to_have_text("6")
    expect(page.locator("#picture title", has_text="done, ")).to_have_count(6)
    assert page.evaluate("window.neverReloaded")
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")


def test_every_job_is_reached_by_tiles_causes_search_sorting_and_paging(campaign, web, page):
    failing = {7: "exit 4", 40: "exit 4", 59: "exit 5"}
    jobs = [{"name": f"row-{n}", "command": failing.get(n, "true")} for n in range(1, 61)]
    campaign.run("run --quiet --batch table", campaign.jsonl(jobs), status=1)
    page.goto(web.link)
    page.locator("[data-tile=failed]").click()
    page.get_by_role("link", name="table").click()
    expect(listed(page)).to_have_text(["row-7", "row-40", "row-59"])
    page.get_by_role("link", name="table").click()
    page.get_by_role("link", name="Last").first.click()
    expect(listed(page)).to_have_text([f"row-{n}" for n in range(51, 61)])
    page.go_back()
    page.get_by_role("link", name="2 failed").click()
    expect(listed(page)).to_have_text(["row-7", "row-40"])
    page.locator("[data-tile=done]").click()
    expect(page.locator("#jobs h2")).to_contain_text("1 to 50 of 57")
    for order in ("ascending", "descending"):
        page.get_by_role("link", name=re.compile("^Job")).click()
        expect(page.locator(f"th[aria-sort={order}]")).to_be_visible()
    page.get_by_role("searchbox").fill("ROW-5")
    page.get_by_role("searchbox").press("Enter")
    expect(listed(page)).to_have_text([f"row-{n}" for n in (*range(58, 49, -1), 5)])
    page.get_by_role("searchbox").fill(NAME)
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("#jobs h2")).to_contain_text("no job matches")
    expect(page.get_by_role("searchbox")).to_have_value(NAME)


def test_a_jobs_page_has_its_parameters_its_result_and_each_runs_output_without_terminal_codes(campaign, web, page):
    campaign.write("samples.csv", "sample,dose\ns1,<b>5</b>\n")
    campaign.write("score.json", '{"score": 0.5, "note": "<i>x</i>"}')
    campaign.write(
        "twice.sh",
        r"""printf '\033]0;title\007\033[1;32m10%%\r\033[Ktry %s\033(B\033[m\n' $PILOTQ_ATTEMPT
        cp score.json $PILOTQ_RESULT; [ $PILOTQ_ATTEMPT = 2 ]""",
    )
    campaign.run("run --quiet --batch twice --retries 1 --each samples.csv --name {sample} -- sh twice.sh {dose}")
    page.goto(f"{web.address}job?id=twice/s1&token={web.token}")
    expect(page.locator("#params dd")).to_have_text(["s1", "<b>5</b>"])
    expect(page.locator("#result pre")).to_have_text('{ "score": 0.5, "note": "<i>x</i>" }')
    assert page.locator("#stdout pre").text_content() == "try 2\n"
    page.get_by_role("link", name="run 1").click()
    expect(page.locator("#attempt")).to_contain_text("run 1 of 2")
    assert page.locator("#stdout pre").text_content() == "try 1\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("jobs?batch=night&state=faild", "did you mean"),
        ("jobs?batch=night&where=sample", "write COLUMN=VALUE"),
        ("jobs?batch=night&sort=-", "No job has the column"),
        ("jobs?batch=night&cause=%ff", "read the cause"),
        ("jobs?batch=night&page=0", "Give a whole number"),
        (f"jobs?batch=night&page={'9' * 5000}", "Give a whole number"),
        (f"jobs?batch=night&search={'a' * 5000}", "too long"),
        ("job?id=night/fine-1&attempt=first", "Give a whole number"),
    ],
    ids=lambda text: text[:35],
)
def test_a_bad_parameter_is_refused_with_its_cause(web, words, message):
    status, text = fetch(f"{web.address}{words}&token={web.token}")
    assert status == 400 and message in text


def test_a_failed_box_leads_to_the_whole_stderr_and_markup_stays_text(web, page):
    page.goto(f"{web.address}batch?name=night&token={web.token}")
    expect(page.locator("#failures")).to_contain_text(MARKUP)
    expect(page.locator("#jobs")).to_contain_text(NAME)
    assert page.locator("main img, main script, #bold").count() == 0
    box_of(page, NAME).click()
    expect(page.locator("h1")).to_have_text(NAME)
    stderr = page.locator("#stderr pre").text_content()
    assert stderr.startswith("first\n1\n2\n") and stderr.endswith(MARKUP)
    expect(page.locator("#stdout pre")).to_have_text("to stdout")
    assert page.locator("main img, main script, #bold").count() == 0
    page.get_by_role("link", name=re.compile("^pq-")).click()
    expect(page.locator("#log")).to_contain_text("offering 4 cores")


def test_the_report_needs_nothing_else_and_follows_the_theme(campaign, page):
    campaign.run("report night -o 'the report.html'")
    report, requests = (campaign.dir / "the report.html").as_uri(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report)
    assert [tile(page, name).text_content() for name in ("done", "failed", "skipped")] == ["7", "1", "1"]
    tries = page.locator("#picture title", has_text="night/second-try").all_text_contents()
    assert {re.search(r"\n(\w+),", text)[1] for text in tries} == {"failed", "done"}
    box_of(page, NAME).click()
    expect(page.locator("article:target")).to_be_in_viewport()
    expect(page.locator("article:target h3")).to_contain_text(NAME)
    expect(page.locator("article:target pre")).to_contain_text(MARKUP)
    assert page.locator("img, script, #bold").count() == 0
    assert requests == [report]
    inks = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        inks.add(page.locator("#picture svg text").first.evaluate("text => getComputedStyle(text).fill"))
    assert len(inks) == 2


@pytest.mark.parametrize(
    "path", ["", "batch?name=night", "jobs?page=x", "job?id=night/fine-1", "metrics", "nothing", "/batch"]
)
def test_a_request_without_the_token_gets_nothing(web, path):
    url = web.address + path
    with_token = url + ("&" if "?" in url else "?") + "token="
    answers = {
        fetch(url),
        fetch(url, method="POST"),
        fetch(url, method="OPTIONS"),
        fetch(url, headers={"Authorization": "Bearer wrong"}),
        *(fetch(with_token + wrong) for wrong in ("", web.token[:-1], "%C3%A9")),
    }
    assert answers == {
        (401, "This needs the token. Add ?token=TOKEN to the address; pilotq web said where the token is.\n")
    }


@pytest.mark.parametrize(
    "path",
    ["batch?name=none", "job?id=night/%ff", "block?id=", "job?", "jobs?batch=none", "job?id=night/fine-1&attempt=2"],
)
def test_what_does_not_exist_is_said_not_to(web, path):
    status, text = fetch(f"{web.address}{path}&token={web.token}")
    assert status == 404 and "There is no such" in text


def test_it_listens_on_loopback_and_keeps_the_token_out_of_a_log(campaign, web):
    connections = psutil.Process(web.process.pid).net_connections()
    assert [one.laddr.ip for one in connections if one.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    assert web.token not in web.address + web.said and str(campaign.home / "web-token") in web.said
    assert (campaign.home / "web-token").stat().st_mode & 0o777 == 0o600


def test_it_works_under_the_other_host_and_port_of_a_tunnel(web):
    status, text = fetch(web.link, headers={"Host": "localhost:9"})
    links = re.findall(r'<a [^>]*href="([^"]*)"', text)
    assert status == 200 and links and all(link.startswith("/") for link in links)


def test_a_terminal_gets_a_link_and_a_phone_can_read_the_page_and_that_the_server_has_gone(campaign, page):
    campaign.write("token", "my-own-token-0123456789\n")
    screen, terminal = pty.openpty()
    process = campaign.start("web --port 0 --token-file token", stdout=terminal)
    os.close(terminal)
    with open(screen) as lines:
        link = lines.readline().strip()
        assert link.endswith("/?token=my-own-token-0123456789")
        page.set_viewport_size({"width": 360, "height": 740})
        page.clock.install()
        page.goto(link)
        page.get_by_role("link", name="night", exact=True).click()
        expect(page.locator("#run-times svg")).to_be_visible()
        sizes = page.locator("svg text:visible").evaluate_all(
            "texts => texts.map(text => parseFloat(getComputedStyle(text).fontSize) * text.getScreenCTM().a)"
        )
        assert len(sizes) > 10 and min(sizes) >= 10.5
        process.terminate()
        process.wait()
        page.clock.run_for(2000)
        expect(page.locator("#pulse")).to_have_text("not live: pilotq web does not answer")
        expect(page.locator("#pulse")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_metrics_agree_with_the_ledger(campaign, web):
    wait_for(lambda: not any(batch.unfinished for batch in campaign.reader.batches()))
    status, text = fetch(f"{web.address}metrics", headers={"Authorization": f"Bearer {web.token}"})
    families = text_string_to_metric_families(text)
    value = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert status == 200
    assert {state: value["pilotq_jobs", state] for state in campaign.reader.counts()} == campaign.reader.counts()
    assert [value["pilotq_batch_jobs", "night", state] for state in ("done", "failed", "skipped")] == [7, 1, 1]
    assert value["pilotq_batch_core_seconds", "night"] > 1
    assert value["pilotq_site_up", "local"] == value["pilotq_scheduler_up",] == 1


def test_waiting_has_its_reason_beside_it_and_a_site_without_an_agent_says_so(campaign, web, page):
    by_hand = {"lrm": "manual", "cores_per_node": 8}
    campaign.configure(local={"lrm": "local", "cores_per_node": 4}, gpu=by_hand | {"gpus_per_node": 2}, big=by_hand)
    jobs = [{"name": f"train-{n}", "command": "true", "gpus": 0.25} for n in range(3)]
    campaign.run("submit --batch held", campaign.jsonl([*jobs, {"name": "wide", "command": "true", "cores": 8}]))
    page.goto(web.link)
    expect(page.locator("#batches tr", has_text="held")).to_contain_text("pending: at gpu, no agent is running")
    health = [
        "ok",
        "no agent: 3 jobs could run here; start one: pilotq agent --site gpu",
        re.compile("no agent: 1 job"),
    ]
    expect(page.locator("#sites td:nth-child(2)")).to_have_text(health)
    expect(page.locator("#sites td:last-child")).to_have_text(["", "0 of 0", ""])
    page.get_by_role("link", name="held", exact=True).click()
    expect(page.locator("#progress")).to_have_text("pending: at gpu, no agent is running")
    expect(page.locator("#progress")).to_be_in_viewport()
    page.get_by_role("link", name="1 pending").click()
    expect(listed(page)).to_have_text(["wide"])
    expect(page.locator("#jobs tbody")).to_contain_text("at big, no agent is running")
    Editor(campaign.reader.store).cancel_batch("held")


def test_waiting_jobs_are_counted_apart_and_ready_or_queued_ones_are_called_pending(campaign, web, page):
    jobs = [{"name": "first", "command": "true"}, {"name": "second", "command": "true", "after": ["first"]}]
    campaign.configure(local={"lrm": "local", "cores_per_node": 4}, big={"lrm": "manual", "cores_per_node": 8})
    campaign.run("submit --batch chain --sites big", campaign.jsonl(jobs))
    page.goto(web.link)
    page.get_by_role("link", name="chain", exact=True).click()
    for state in ("pending", "waiting"):
        expect(page.locator(f"[data-tile={state}] dd")).to_have_text("1")
    page.locator("[data-tile=pending] a").click()
    expect(page.locator("#jobs td .state")).to_have_text(["pending"])
    expect(page.locator("#search option")).to_have_text(["any state", *SHOWN_STATES, "stale"])
    page.get_by_role("link", name="first", exact=True).click()
    expect(page.locator(".heading .state")).to_have_text("pending")
    Editor(campaign.reader.store).cancel_batch("chain")


def test_bad_input_is_refused_with_its_cause(campaign):
    campaign.write("short", "secret\n")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusals = {
            f"web --port {taken.getsockname()[1]}": "Address already in use",
            "web --token-file short": "must hold 16 to 200 letters",
            "report nigt": "did you mean 'night'",
            "report night -o absent/night.html": "its folder does not exist",
            "top": "needs a terminal",
        }
        with ThreadPoolExecutor() as pool:
            answers = pool.map(lambda line: campaign.run(line, status=2).stderr, refusals)
        for cause, said in zip(refusals.values(), answers, strict=True):
            assert cause in said


@pytest.mark.parametrize(("command", "package", "extra"), [("top", "textual", "top"), ("web", "flask", "web")])
def test_a_missing_package_is_named_with_its_install_command(command, package, extra):
    code = f"import sys; sys.modules['{package}'] = None; from pilotq.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-P", "-c", code, command], capture_output=True, text=True)
    assert done.returncode == 2
    assert f'needs {package}; in your clone of pilotq, run: pip install ".[{extra}]"' in done.stderr


def test_help_imports_no_extra():
    argv = [sys.executable, "-P", "-X", "importtime", "-m", "pilotq", "--help"]
    done = subprocess.run(argv, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "report" in done.stdout and "click" in imported
    assert not imported & {"textual", "flask", "matplotlib", "numpy"}
