"""A real Chromium, with its fake camera."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--use-fake-device-for-media-stream=fps=5",
    "--use-fake-ui-for-media-stream",
]
PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 800}
TASK, CLASS = "<b>lamps & co?#", "<img src=x onerror=alert(1)>"
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@contextmanager
def tab(browser, viewport=PHONE, **options):
    """It may raise no error, and reach nothing but this machine."""
    faults = []

    def block(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_context(viewport=viewport, **options) as context:
        context.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:", "blob:")), block)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert not faults


def drop(page, files):
    """`files` has each name's bytes."""
    page.evaluate(DROP, [[name, list(content)] for name, content in files.items()])


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def posts(page):
    """A list that gains the address of each post from now on."""
    seen = []
    page.on("request", lambda request: request.method == "POST" and seen.append(request.url))
    return seen
