"""The pages stay true while jobs are paused, updated and retried, and while the user reads them."""

import re
import time

import pytest
from playwright.sync_api import expect

from support.basics import wait_for
from support.browser import box_of, tile


@pytest.fixture(scope="module")
def updated(campaign):
    """Each job has run once, and now has another command, which waits in the paused batch."""
    ends = {"good": "true", "bad": "exit 3", "killed": campaign.until("never"), "stopped": campaign.until("never")}
    jobs = [
        {"name": name, "command": f"echo old out; echo old err >&2; touch {name}.ran; {end}"}
        for name, end in ends.items()
    ]
    campaign.run("submit --batch edit", campaign.jsonl(jobs))
    campaign.wait_until("edit", done=1, failed=1, running=2)
    wait_for(lambda: all("record" in job.fields for job in campaign.reader.batch_jobs("edit")))
    wait_for(lambda: len(list(campaign.dir.glob("*.ran"))) == 4)
    campaign.run("pause edit")
    campaign.run("cancel edit/stopped")
    campaign.run("submit --batch edit --update", campaign.jsonl([job | {"command": "echo new"} for job in jobs]))
    wait_for(lambda: not campaign.reader.batch("edit").stopping)


@pytest.mark.parametrize(
    ("name", "outcome"), [("good", "done"), ("bad", "failed"), ("killed", "replaced"), ("stopped", "cancelled")]
)
def test_the_old_run_of_an_updated_job_has_its_output_under_its_own_command(
    campaign, updated, web, page, name, outcome
):
    page.goto(web.at(f"job?id=edit/{name}"))
    expect(page.locator("#summary pre")).to_have_text("$ echo new")
    expect(page.locator("#summary").locator("[data-fact=host], [data-fact=max_rss]")).to_have_count(0)
    expect(page.locator("#attempt .heading")).to_have_text(re.compile(rf"Earlier run 1 of 1\s*{outcome}"))
    expect(page.locator("#attempt > pre")).to_contain_text("$ echo old out")
    expect(page.locator("#attempt [data-fact=host]")).to_have_count(1)
    expect(page.locator("#stderr h2, #stdout h2")).to_have_text(["stderr of run 1", "stdout of run 1"])
    expect(page.locator("#stderr pre, #stdout pre")).to_have_text(["old err", "old out"])
    job, _, run = campaign.run(f"show edit/{name}").stdout.partition(f"run 1: {outcome}\n")
    assert "host: " in run and "host: " not in job

    page.goto(web.at("batch?name=edit"))
    box_of(page, re.compile(rf"edit/{name}\s{outcome},")).click()
    expect(page.locator("#summary .state")).to_have_text(outcome)
    expect(page.locator("#summary pre")).to_contain_text("$ echo old out")
    expect(page.locator("#stdout pre")).to_have_text("old out")


def test_a_red_box_opens_the_run_that_failed(web, page):
    page.goto(web.at("batch?name=night"))
    box_of(page, re.compile(r"second-try\sfailed")).click()
    expect(page.locator("#summary .state")).to_have_text("failed")
    expect(page.locator("#attempt [data-fact=exit_code] dd")).to_have_text("1")
    page.get_by_role("link", name="Show the job").click()
    expect(page.locator("#summary .state")).to_have_text("done")


def test_selected_advice_stays_selected_and_does_not_stop_its_section(campaign, web, page):
    campaign.run("submit --batch copy --array 1-3 --max-running 1 -- sh -c", campaign.until("copy"))
    campaign.run("pause copy")
    campaign.open("copy")
    campaign.wait_until("copy", running=0)
    page.goto(web.at("batch?name=copy"))
    page.locator("#summary .advice").select_text()
    campaign.run("cancel copy/3")
    expect(tile(page, "cancelled")).to_have_text("1")
    advice = page.evaluate("getSelection().toString()")
    assert advice == "pilotq resume copy"
    campaign.run(advice.removeprefix("pilotq "))
    expect(page.locator("#progress")).to_contain_text("took")
    expect(tile(page, "done")).to_have_text("2")


def test_the_time_taken_and_used_leave_out_the_time_after_the_batch_had_finished(campaign, web, page):
    def figures():
        page.goto(web.at("batch?name=late"))
        expect(page.locator("#picture .running")).to_have_count(0)
        return page.locator("#progress").text_content(), int(tile(page, "core time used").text_content()[:-1])

    campaign.run("run --quiet --batch late --array 1-4 -- sh -c", "sleep 1; [ {index}$PILOTQ_ATTEMPT != 11 ]", status=1)
    first = campaign.reader.batch("late")
    took = first.number("last_end") - first.number("created")
    before = figures()
    wait_for(lambda: time.time() > first.number("last_end") + 2.5)
    assert figures() == before
    expect(page.locator("#usage")).to_contain_text("Idle hours go on growing after a batch has ended")
    retried = time.time()
    campaign.run("retry late")
    campaign.wait_until("late", done=4)
    most = took + time.time() - retried
    words, used = figures()
    seconds = float(re.fullmatch(r"took ([\d.]+)s, not counting \S+ with nothing to run", words)[1])
    assert took + 1 <= seconds + 0.5 <= most + 1
    # While the batch waits for a block to start, its time runs and no core is held, so the share may be higher.
    assert 100 * campaign.reader.batch("late").number("core_seconds") / (4 * seconds) - 8 <= used <= 100


def test_a_log_stands_still_while_it_is_read_and_follows_again_at_its_end(campaign, web, page):
    script = f"seq 9000; {campaign.until('more')}; seq 9001 12000; {campaign.until('enough')}"
    campaign.run("submit --batch loud --name log -- sh -c", script)
    page.goto(web.at("job?id=loud/log"))
    log = page.locator("#stdout pre")
    expect(log).to_contain_text("9000")
    log.evaluate("log => log.scrollTop = -5000")
    view = "log => [log.scrollTop, log.textContent]"
    before = log.evaluate(view)
    campaign.open("more")
    expect(page.locator("#stdout[data-behind]")).to_be_visible()
    assert log.evaluate(view) == before and before[0] == -5000
    campaign.open("enough")
    log.evaluate("log => log.scrollTop = 0")
    expect(log).to_contain_text("12000")
    expect(page.locator("[data-behind]")).to_have_count(0)


def test_a_picture_has_only_sites_where_the_batch_can_run_and_messages_read_as_prose(campaign, web, page):
    campaign.configure(local={"lrm": "local", "cores_per_node": 4}, big={"lrm": "manual", "cores_per_node": 8})
    campaign.run("submit --batch busy -- sh -c", campaign.until("idle"))
    campaign.wait_until("busy", running=1)
    jobs = [{"name": "first", "command": "true"}, {"name": "second", "command": "true", "after": ["first"]}]
    campaign.run("submit --batch elsewhere --sites big", campaign.jsonl(jobs))
    page.goto(web.at("batch?name=elsewhere"))
    expect(page.locator("#picture")).to_contain_text("No block has been asked for.")
    page.goto(web.at("job?id=elsewhere/second"))
    expect(page.locator("#summary")).to_contain_text("of which 1 has not ended")
    campaign.run("run --quiet --batch missing --name it -- sh -c", "exit 127", status=1)
    for path in ("batch?name=missing", "job?id=missing/it"):
        page.goto(web.at(path))
        expect(page.locator(".advice code")).to_have_text("setup")
        assert "`" not in page.locator("main").inner_text()
    campaign.open("idle")
    campaign.run("cancel elsewhere")
