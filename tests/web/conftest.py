import contextlib
import subprocess
from types import SimpleNamespace

import pytest

from support.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test if a page opens a dialog, or the browser complains of one."""
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    with contextlib.closing(browser.new_page()) as page:
        complaints = []
        page.set_default_timeout(60_000)
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: "ERR_CONNECTION" in message.text or complaints.append(message.text))
        yield page
        assert complaints == []


@pytest.fixture(scope="module")
def web(campaign):
    process = campaign.start("web --port 0", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    address, said = process.stdout.readline().strip(), process.stderr.readline()
    token = (campaign.home / "web-token").read_text().strip()
    link = f"{address}?token={token}"

    def at(path):
        return f"{address}{path}&token={token}"

    return SimpleNamespace(process=process, address=address, said=said, token=token, link=link, at=at)
