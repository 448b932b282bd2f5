"""Headless Chromium, and what is asked of every page."""

import contextlib
import os
import shutil
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

QUIET = "background-networking", "component-update", "sync", "quic", "gpu"


@contextlib.contextmanager
def new_page(*flags):
    """An error in a script fails the test."""
    if not (program := os.environ.get("HARKEN_CHROMIUM") or shutil.which("chromium")):
        pytest.skip("install Chromium, or name it in HARKEN_CHROMIUM")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        arguments, faults = [*flags, *(f"--disable-{name}" for name in QUIET)], []
        browser = playwright.chromium.launch(executable_path=program, args=arguments)
        page = browser.new_context().new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
        assert not faults


def check_looks(page, name):
    """On a desk and on a phone, light and dark. HARKEN_SCREENSHOTS names a folder for pictures."""
    for width, scheme in ((360, "dark"), (1000, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        if folder := os.environ.get("HARKEN_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        faults = Axe().run(page).response["violations"]
        serious = [each for each in faults if each["impact"] in ("serious", "critical")]
        assert not [(each["id"], each["nodes"][0]["html"]) for each in serious]
