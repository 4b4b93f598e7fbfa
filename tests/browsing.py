"""A real Chromium, with its fake camera."""

import re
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
PHONE, TABLET, DESKTOP = {"width": 360, "height": 740}, {"width": 768, "height": 1024}, {"width": 1280, "height": 800}
TASK, CLASS = "<b>lamps & co?#", "<img src=x onerror=alert(1)>"
DROP = """files => {
    const dataTransfer = new DataTransfer();
    for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
SMALLEST_TARGET = """Math.min(...[...document.querySelectorAll("button, select, nav a, input:not(label input)")]
    .filter((control) => control.checkVisibility()).map((control) => control.offsetHeight))"""
# Every text that the page ever shows, also for a moment, is tried against what only a terminal could use.
WATCH_WORDS = r"""new MutationObserver((changes) => {
    const texts = changes.flatMap(({addedNodes}) => [...addedNodes].map((node) => node.textContent));
    const said = texts.find((text) => /edge-secl [a-z]|--[a-z]|`|curl|force=|undefined|NaN/.test(text));
    if (said) throw new Error(`The page said: ${said}`);
}).observe(document, {subtree: true, childList: true})"""
expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@contextmanager
def tab(browser, viewport=PHONE, watched=True, **options):
    """It may raise no error, name no command where it is `watched`, and reach nothing but this machine."""
    faults = []

    def block(route):
        faults.append(route.request.url)
        route.abort()

    with browser.new_context(viewport=viewport, **options) as context:
        context.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:", "blob:")), block)
        page = context.new_page()
        if watched:
            page.add_init_script(WATCH_WORDS)
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert not faults


def drop(page, files):
    """`files` has each name's bytes."""
    page.evaluate(DROP, [[name, list(content)] for name, content in files.items()])


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def is_usable(page):
    """Nothing is cut off at the side, every control takes a finger, and no name has become markup."""
    return fits(page) and page.evaluate(SMALLEST_TARGET) >= 48 and not page.locator("b, img[src=x]").count()


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True))


def button(page, name):
    """In the open dialog, if there is one."""
    return page.locator("dialog, body:not(:has(dialog))").get_by_role("button", name=name, exact=True)


def note(page, text):
    return page.locator("#notes .note", has_text=re.compile(text))


def tap(control):
    """A second tap on one control is meant only after a pause."""
    control.page.wait_for_timeout(650)
    control.click()


def posts(page):
    """A list that gains the address of each post from now on."""
    seen = []
    page.on("request", lambda request: request.method == "POST" and seen.append(request.url))
    return seen
