"""A real browser, which reaches nothing by itself."""

import contextlib
import shutil
import urllib.error
import urllib.request

import pytest

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=[*_QUIET, "--no-first-run", "--disable-gpu"])
        with contextlib.closing(browser):
            yield browser


def tile(page, name):
    return page.locator(f"[data-tile='{name}'] dd")


def listed(page):
    return page.locator("#jobs td.name")


def box_of(page, text):
    """The first box of the block picture that has this text in its tooltip."""
    return page.locator("#picture a").filter(has=page.locator("title", has_text=text)).locator("path").first


def fetch(url, **options):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, **options), timeout=90) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()
