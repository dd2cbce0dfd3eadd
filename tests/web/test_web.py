"""`pilotq web` and `pilotq report`, in a real browser."""

import contextlib
import os
import pty
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from types import SimpleNamespace

import psutil
import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from support.basics import wait_for
from support.browser import chromium
from support.campaign import MARKUP, NAME

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def web(campaign):
    process = campaign.start("web --port 0", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    address, said = process.stdout.readline().strip(), process.stderr.readline()
    token = (campaign.home / "web-token").read_text().strip()
    return SimpleNamespace(process=process, address=address, said=said, token=token, link=f"{address}?token={token}")


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test if a page opens a dialog, or the browser complains of one."""
    with contextlib.closing(browser.new_page()) as page:
        complaints = []
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "ERR_CONNECTION" in message.text or complaints.append(message.text))
        yield page
        assert complaints == []


def fetch(url, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, **options), timeout=90) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


def tile(page, name):
    return page.locator(f"[data-tile={name}] dd")


def box_of(page, job):
    return page.locator("#picture a").filter(has=page.locator("title", has_text=job)).locator("path, use").first


def test_progress_moves_without_a_reload(campaign, web, page):
    campaign.run("submit --batch moving --array 1-6 -- sh -c", campaign.until("open"))
    page.goto(web.link)
    page.get_by_role("link", name="moving", exact=True).click()
    expect(tile(page, "running")).to_have_text("4")
    expect(page.locator("#unrun")).to_contain_text("4 of 4 cores are busy")
    expect(page.locator("#picture title", has_text="running, ")).to_have_count(4)
    page.evaluate("window.neverReloaded = true")
    campaign.open()
    expect(tile(page, "done")).to_have_text("6")
    expect(page.locator("#picture title", has_text="done, ")).to_have_count(6)
    assert page.evaluate("window.neverReloaded")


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


@pytest.mark.parametrize("path", ["", "batch?name=night", "job?id=night/fine-1", "metrics", "nothing", "/batch"])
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
        (401, "This needs the token. Add ?token=TOKEN to the address; `pilotq web` said where the token is.\n")
    }


@pytest.mark.parametrize("path", ["batch?name=none", "job?id=night/%ff", "block?id=", "job?"])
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


def test_a_terminal_gets_a_link_and_the_page_tells_when_the_server_has_gone(campaign, page):
    campaign.write("token", "my-own-token-0123456789\n")
    screen, terminal = pty.openpty()
    process = campaign.start("web --port 0 --token-file token", stdout=terminal)
    os.close(terminal)
    with open(screen) as lines:
        link = lines.readline().strip()
        assert link.endswith("/?token=my-own-token-0123456789")
        page.goto(link)
        expect(page.locator("#batches")).to_contain_text("night")
        process.terminate()
        expect(page.locator("#pulse")).to_have_text("not live: pilotq web does not answer")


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
        for line, cause in refusals.items():
            assert cause in campaign.run(line, status=2).stderr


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
