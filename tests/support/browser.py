"""A real browser, which reaches nothing by itself."""

import contextlib
import shutil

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
