"""A sweep is compared in the browser, and a job's page has all about it."""

import html
import os
import re

import pytest
from playwright.sync_api import expect

from support.basics import wait_for
from support.browser import fetch, listed

FORMULA = "=HYPERLINK(1)<b id=bold>"
PHONE = {"width": 360, "height": 740}


@pytest.fixture(scope="module", autouse=True)
def sweep(campaign):
    """The loss is least for lr=0.01 and depth=3. The results `depth` and `host` have names that are taken."""
    campaign.write(
        "fit.sh",
        f"""case $1 in 0.001) loss=5;; 0.01) loss=1;; *) loss=20;; esac
        echo '{{"loss": '$loss.$((9 - $2))', "depth": -'$2', "host": "h'$2'", "note": "{FORMULA}"}}' >$PILOTQ_RESULT""",
    )
    words = "--param lr=0.001,0.01,0.1 --param depth=2,3 --name lr{lr}-d{depth} --env MY_TOKEN=hush-hush-1234"
    campaign.run(f"run --quiet --batch fit {words} -- sh fit.sh {{lr}} {{depth}}")


def names(campaign, words):
    return [row["name"] for row in campaign.rows(f"jobs fit {words}")]


def point(page, name):
    return page.locator("#plot .marks a").filter(has=page.locator("title", has_text=name)).locator("circle").first


def test_the_list_sorts_filters_and_downloads_as_jobs_does(campaign, web, page):
    page.goto(web.at("batch?name=fit"))
    expect(page.locator("#jobs th.value")).to_have_text(["lr", "depth", "loss", "result.depth", "result.host", "note"])
    for title, sort in (("loss", "loss"), ("loss", "-loss"), ("result.depth", "result_depth")):
        page.locator("#jobs thead").get_by_role("link", name=re.compile(f"^{title}")).click()
        expect(listed(page)).to_have_text(names(campaign, f"--sort {sort}"))
        expect(page.locator("th[aria-sort]")).to_have_text(title)
    page.locator("#jobs td.value").get_by_role("link", name="0.01", exact=True).first.click()
    expect(listed(page)).to_have_text(["lr0.01-d3", "lr0.01-d2"])
    expect(page.locator("#jobs tbody tr").first.locator("td.value")).to_have_text(
        ["0.01", "3", "1.6", "-3", "h3", FORMULA]
    )
    expect(page.locator("#plot circle")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    text = download.value.path().read_text()
    assert download.value.suggested_filename == "fit.csv" and f",'{FORMULA}" in text
    assert text.splitlines() == campaign.run("jobs fit --csv --where lr=0.01 --sort result_depth").stdout.splitlines()
    assert page.locator("#bold").count() == 0


@pytest.mark.parametrize("sort", ["job.ran", "-job.elapsed", "starts", "cpu_time", "param.lr"])
def test_any_sorted_column_is_shown_and_can_be_downloaded(web, sort):
    assert fetch(web.at(f"jobs?batch=fit&sort={sort}"))[1].count('aria-sort="') == 1
    status, text = fetch(web.at(f"jobs.csv?batch=fit&sort={sort}"))
    assert (status, len(text.splitlines())) == (200, 7)


def test_slips_are_named(web):
    assert "No job seems to have the column lrr" in fetch(web.at("jobs?batch=fit&where=lrr=1"))[1]
    assert "no column &#39;los&#39; to plot" in fetch(web.at("jobs?batch=fit&y=los"))[1]
    assert fetch(web.at("jobs.csv?batch=fit&sort=los"))[0] == 400
    assert fetch(f"{web.address}jobs.csv?batch=fit")[0] == 401


def test_the_plot_has_any_columns_and_each_point_leads_to_its_job(web, page):
    def places():
        marks = page.locator("#plot .marks a").evaluate_all(
            """all => all.map(a => [a.textContent.split("\\n")[0], a.lastChild.cx.baseVal.valueInSpecifiedUnits,
                a.lastChild.cy.baseVal.valueInSpecifiedUnits, getComputedStyle(a.lastChild).fill])"""
        )
        return {job.removeprefix("fit/"): place for job, *place in marks}

    page.goto(web.at("batch?name=fit"))
    expect(page.locator("#plot .axis")).to_have_text(["loss", "lr (log scale)"])
    expect(page.locator("#plot .legend li")).to_have_text(["depth", "2", "3"])
    drawn = places()
    assert [drawn[f"lr{lr}-d2"][0] for lr in (0.001, 0.01, 0.1)] == [4, 50, 96]
    assert max(drawn, key=lambda name: drawn[name][1]) == "lr0.01-d3"
    assert drawn["lr0.1-d2"][2] == drawn["lr0.01-d2"][2] != drawn["lr0.01-d3"][2]
    page.get_by_label("against").locator("visible=true").first.select_option("depth")
    expect(page.locator("#plot .axis")).to_have_text(["loss", "depth"])
    page.get_by_label("coloured by").select_option("lr")
    expect(page.locator("#plot .legend li")).to_have_text(["lr", "0.001", "0.01", "0.1"])
    page.locator("#jobs thead").get_by_role("link", name="loss").click()
    expect(page.locator("#plot .axis")).to_have_text(["loss", "depth"])
    point(page, "lr0.1-d3").click()
    expect(page.locator("h1")).to_have_text("lr0.1-d3")


def test_the_report_has_the_table_and_the_plot(campaign, page):
    campaign.run("report fit -o fit.html")
    page.goto((campaign.dir / "fit.html").as_uri())
    expect(listed(page)).to_have_count(6)
    point(page, "lr0.01-d3").click()
    expect(page.locator("tr:target")).to_be_in_viewport()
    expect(page.locator("tr:target td.value")).to_have_text(["0.01", "3", "1.6", "-3", "h3", FORMULA])
    page.get_by_text("loss against depth").click()
    expect(page.locator("details[open] circle")).to_have_count(6)
    assert page.locator("script, #bold").count() == 0


def test_on_a_phone_the_sorted_column_and_the_names_are_on_the_screen(web, page):
    page.set_viewport_size(PHONE)
    for sort in ("loss", "-job.elapsed", "max_rss"):
        page.goto(web.at(f"jobs?batch=fit&sort={sort}") + "#jobs")
        expect(page.locator("th[aria-sort]")).to_be_in_viewport(ratio=0.9)
        expect(listed(page).first).to_be_in_viewport(ratio=0.9)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_curves_have_the_reports_from_before_the_page_was_opened(campaign, web, page):
    steps = f"""echo '{{"loss": 8}}' >$PILOTQ_RESULT; {campaign.until("second")}
        echo '{{"loss": 2}}' >$PILOTQ_RESULT; {campaign.until("last")}"""
    campaign.run("submit --batch live --param seed=1-2 --name s{seed} -- sh -c", steps)
    for loss in (8, 2):
        wanted = [{"loss": loss}] * 2
        wait_for(lambda: [job["progress"] for job in campaign.jobs("live").values()] == wanted)  # noqa: B023
        campaign.open("second")
    page.goto(web.at("batch?name=live"))
    expect(page.locator("#curves polyline")).to_have_count(2)
    expect(page.locator("#jobs td.value.muted")).to_have_text(["2", "2"])
    page.locator("#curves circle").last.click()
    expect(page.locator("h1")).to_have_text(re.compile("s[12]"))
    assert re.fullmatch(r"\S+,4.00 \S+,96.00 ", page.locator("#curves polyline").get_attribute("points"))
    campaign.open("last")
    campaign.wait_until("live", done=2)
    assert not campaign.reader.store.get("exists", "reports:live/s1")


def test_a_jobs_page_has_every_line_of_show(campaign, web, page):
    page.goto(web.at("job?id=fit/lr0.01-d2"))
    text = page.locator("main").text_content()
    lines = [line.strip() for line in campaign.run("show fit/lr0.01-d2").stdout.splitlines() if line[0] == " "]
    assert "MY_TOKEN=********" in lines and "hush" not in page.content()
    for line in lines:
        if not line.startswith(("params: ", "result: ", "environment:")):
            for part in re.split(r"  \(|\)$", re.sub(r"^\w+: ", "", line[:1000])):
                assert part in text, line
    page.get_by_role("link", name="Next").click()
    expect(page.locator("h1")).to_have_text("lr0.01-d3")
    for name in ("lr0.01-d2", "lr0.001-d3", "lr0.001-d2"):
        page.get_by_role("link", name="Previous").click()
        expect(page.locator("h1")).to_have_text(name)
    expect(page.get_by_role("link", name="Previous")).to_have_count(0)


def test_a_job_links_to_what_it_runs_after_and_to_what_follows_it(campaign, web, page):
    jobs = [{"name": "a1"}, {"name": "a2"}, {"name": "pick", "after": ["a1", "fit/*-d3"]}]
    jobs += [{"name": "merge", "after": ["a*", "fit"]}]
    campaign.run("run --quiet --batch steps", campaign.jsonl([job | {"command": "true"} for job in jobs]))
    page.goto(web.at("job?id=steps/a1"))
    expect(page.locator("#children a")).to_have_text(["steps/pick", "steps/merge"])
    page.get_by_role("link", name="steps/pick").click()
    expect(page.locator("#parents li")).to_have_text(["steps/a1 done", "fit/*-d3"])
    page.get_by_role("link", name="fit/*-d3").click()
    expect(listed(page)).to_have_text(names(campaign, "--name *-d3"))
    for link, count in (("a*", 2), ("fit", 6)):
        page.goto(web.at("job?id=steps/merge"))
        page.locator("#parents").get_by_role("link", name=link).click()
        expect(listed(page)).to_have_count(count)


def test_stale_jobs_are_marked_until_they_have_run_again(campaign, web, page):
    for name in ("in1", "in2"):
        campaign.write(name, "old")
    campaign.run("run --quiet --batch cats --array 1-2 -- cat in{index}")
    campaign.write("in2", "newer")
    page.goto(web.at("batch?name=cats"))
    page.locator("[data-tile=stale]").click()
    expect(listed(page)).to_have_text(["2"])
    assert [line[:6] for line in fetch(web.at("jobs.csv?batch=cats&state=stale"))[1].splitlines()[1:]] == ["cats/2"]
    page.get_by_role("link", name="Show all").click()
    expect(page.locator("#jobs td:nth-child(2)")).to_have_text(["done", "done stale"])
    listed(page).get_by_role("link", name="2").click()
    expect(page.locator("[data-fact=stale]")).to_contain_text("in2")
    campaign.run(page.locator(".advice").text_content().partition("pilotq ")[2])
    expect(page.locator("#attempt h2")).to_have_text("Its run 2 of 2")
    expect(page.locator("#summary .state")).to_have_text("done")
    assert page.locator(".badge").count() == 0


@pytest.mark.parametrize(
    ("start", "search", "heading", "found"),
    [
        ("?", "fit/lr0.1-d2", "lr0.1-d2", []),
        ("batch?name=night", "fit/lr0.1-d2", "lr0.1-d2", []),
        ("batch?name=fit", "fit/lr0.1-", "fit", ["lr0.1-d2", "lr0.1-d3"]),
        ("?", "fit/*1-d3", "fit", ["lr0.001-d3", "lr0.01-d3", "lr0.1-d3"]),
        ("?", "SECOND-t", "night", ["second-try"]),
    ],
)
def test_search_finds_an_id_or_a_name_from_any_page(web, page, start, search, heading, found):
    page.goto(web.at(start))
    page.get_by_role("searchbox").fill(search)
    page.get_by_role("searchbox").press("Enter")
    expect(page.locator("h1")).to_have_text(heading)
    expect(listed(page)).to_have_text(found)


def test_odd_values_and_other_kinds_of_job_break_no_page(campaign, web):
    campaign.write(os.fsdecode(b"odd/\xff.txt"), "")
    campaign.write("odd/b.txt", "")
    campaign.write("odd.json", r'{"a,b": 1e308, "\ud800": [1], "": null, "x=y": true, "-n": {"k": 1}}')
    campaign.run("run --quiet --batch odd --files odd/*.txt -- sh -c", "cat {path}; cp odd.json $PILOTQ_RESULT")
    campaign.write("job.sh", "#!/bin/sh\n#SBATCH --time=1\necho 3 >$PILOTQ_RESULT\n")
    campaign.run("run --quiet --batch script job.sh")
    campaign.python(
        """
        import pilotq
        with pilotq.Executor(batch="calls") as pool:
            first = pool.options(name="first", params={"rate": 0.1}).submit(abs, -1)
            pool.submit(abs, first).result()
        """
    )
    for batch in ("odd", "script", "calls"):
        status, text = fetch(web.at(f"jobs?batch={batch}"))
        assert status == fetch(web.at(f"jobs.csv?batch={batch}"))[0] == 200
        for link in set(re.findall(r'href="/(jobs?\?[^"#]*)', text)):
            if "ud800" not in link:
                assert fetch(web.address + html.unescape(link))[0] == 200, link
        campaign.run(f"report {batch} -o odd.html")
