"""The main path, in Chromium and in Firefox: from an empty store and a belt's clip to verdicts and counts."""

import re
import shutil
from dataclasses import replace

import pytest
from belts import RATE, Belt, Thing
from browsing import button, is_usable, note, tap
from filming import film, needs
from playwright.sync_api import expect
from proxy import lossy
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from served import served, until

import edge_secl
from edge_secl.station.drift.track import Report

PITCH, SPEED = 60, 10
# Notes what the second half of a double tap would hit, if it fell on the last button of the next dialog.
NOTE_A_SECOND_TAP = """() => new MutationObserver(() => {
    const {x, y} = document.querySelector("dialog button:last-child")?.getBoundingClientRect() ?? {};
    if (x) window.underSecondTap ??= document.elementFromPoint(x + 20, y + 20).tagName;
}).observe(document.body, {childList: true})"""


def belt(path, stained):
    things = [Thing(-50 - PITCH * n, 30 + n % 9, stain=stain) for n, stain in enumerate(stained)]
    return film(path, Belt(things).run(range(0, PITCH * len(things) + 200, SPEED)), RATE)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("belts")
    return belt(folder / "good.mp4", [False] * 14), belt(folder / "shift.mp4", [False, True, False])


@pytest.fixture
def station(clips, trunk, tmp_path):
    """A service with no task, and what sends flawed parts down its belt once the clip has run out."""
    clip, store = shutil.copy(clips[0], tmp_path / "belt.mp4"), tmp_path / "store"
    options = {"teach": {"trunk": str(trunk), "size": "48"}, "watching": {"find": "motion", "timeout": 30}}
    with served(store, camera=str(clip), **options) as (client, service):
        yield client, service, store, lambda: shutil.copy(clips[1], tmp_path / "next.mp4").replace(clip)


def test_an_operator_goes_from_an_empty_store_to_verdicts_and_corrects_a_reject(desktop, station, monkeypatch):
    page, (client, service, store, start_shift) = desktop, station
    with lossy(client, "/tray/collect", "/line/tasks", "/teach", "/counts/reset") as proxy:
        page.goto(proxy.url)
        expect(page.locator("#verdict-word")).to_have_text("Counted")
        button(page, "Start a task").click()
        page.keyboard.type("discs\n")
        button(page, "Collect parts").click()
        expect(page.locator("#thumbnails button").first).to_be_visible()
        page.reload()
        expect(page.locator("#learn")).to_have_text(re.compile("Learn from"))
        page.click("#stop")
        until(lambda: page.evaluate("true") and not client.get("/trays").json()[0]["wanted"])
        page.click("#learn")
        until(lambda: page.evaluate("true") and service.lessons.learning)
        start_shift()
        button(page, "Inspect with it").click(timeout=120_000)

        expect(page.locator("#live-boxes [data-tone=pass]").first).to_contain_text("Pass")
        expect(page.locator("#live-boxes [data-tone=fail]").first).to_contain_text("Fail")
        expect(page.locator("#yield")).to_have_text(re.compile(r"^[1-9]\d(\.\d)?%"))
        page.evaluate(NOTE_A_SECOND_TAP)
        page.locator(".reject").first.click()
        number = int(re.search(r"Part (\d+): Fail", page.inner_text("dialog h2"))[1])
        assert page.evaluate("underSecondTap") == "FORM"
        (held,) = (x for x in client.get("/rejects").json() if x["number"] == number)
        button(page, "Good part").click()
        expect(page.locator("dialog .notice")).to_contain_text(re.compile("would"))
        button(page, "Teach it anyway").click()
        expect(note(page, "Taught 1 picture as good")).to_be_visible()
        assert [x["names"] for x in edge_secl.lessons(store)] == [[held["name"]]]
        page.reload()
        expect(page.locator(".reject.corrected")).to_have_count(1)

        drifted = replace(Report("discs", None), state="drift", message="It is darker. Check the lamp.")
        monkeypatch.setattr(service.drift, "reports", lambda: [drifted])
        service.inspector.controls.alarm("Parts come too fast. Slow the belt, or learn at a smaller --size.")
        expect(page.locator("#alerts")).to_contain_text("Fault. Parts come too fast. Slow the belt. If it goes on")
        expect(page.locator("#alerts")).to_contain_text("have changed for “discs”. It is darker. Check the lamp.")
        for size in ((360, 740), (768, 1024)):
            page.set_viewport_size(dict(zip(("width", "height"), size, strict=True)))
            expect(page.locator("#verdict")).to_be_in_viewport(ratio=1)
            assert is_usable(page)

        before = client.get("/counts").json()["total"]
        tap(page.locator("#reset"))
        button(page, "Reset counts").click()
        until(lambda: page.evaluate("true") and client.get("/counts").json()["total"] < before)
        proxy.held.add("/line")
        expect(page.locator("#verdict-word")).to_have_text("No answer")
        proxy.held.clear()
        expect(page.locator("#verdict-word")).to_have_text(re.compile("Pass|Fail"))


@needs("firefox-esr", "geckodriver")
def test_the_main_path_runs_in_firefox(station):
    client, service, store, start_shift = station
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr")
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(shutil.which("geckodriver"))) as firefox:
        wait = WebDriverWait(firefox, 120, 0.2, [WebDriverException])

        def click(text):
            path = f"//button[starts-with(normalize-space(), '{text}') and not(@disabled)]"
            wait.until(lambda _: any(x.is_displayed() and not x.click() for x in firefox.find_elements(By.XPATH, path)))

        def shows(selector, pattern):
            wait.until(lambda _: re.search(pattern, firefox.find_element(By.CSS_SELECTOR, selector).text))

        firefox.get(str(client.base_url))
        click("Start a task")
        firefox.switch_to.active_element.send_keys("discs", Keys.ENTER)
        click("Collect parts")
        click("Learn from")
        until(lambda: service.lessons.learning)
        start_shift()
        click("Inspect with it")
        shows("#yield", r"^[1-9]\d(\.\d)?%")
        shows("#live-boxes", "Pass|Fail")
        wait.until(lambda _: not firefox.find_element(By.CSS_SELECTOR, ".reject").click())
        click("Good part")
        click("Teach it anyway")
        shows("#notes", "Taught 1 picture as good")
        firefox.find_element(By.LINK_TEXT, "Lessons").click()
        click("Undo")
        shows("#notes", "Undone")
    assert edge_secl.lessons(store) == []
