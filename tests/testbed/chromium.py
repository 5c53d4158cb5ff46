"""Headless Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

from .machine import need_program

OTHER_NAMES = ("chromium-browser", "google-chrome")


@contextmanager
def open_browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, OTHER_NAMES)), None) or need_program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        try:
            yield browser
        finally:
            browser.close()
