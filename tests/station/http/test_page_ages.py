"""The page never shows an old answer as a current one. Its clock is moved on, so nothing waits."""

import re
import shutil
import time
from dataclasses import replace

import pytest
from browsing import drop
from filming import encoded, lamp
from playwright.sync_api import expect
from served import served, until

import edge_secl

# Notes each answer that the page shows from now on, with the age that it gives.
NOTE_ANSWERS = """() => {
    const text = (id) => document.getElementById(id).textContent;
    window.shown = [];
    new MutationObserver(() => shown.push([text("label"), text("age")]))
        .observe(document.getElementById("answer"), {subtree: true, childList: true});
}"""


@pytest.fixture
def line(page, learned, tmp_path):
    """The page of a service with a folder camera, which has sent one green lamp."""
    (folder := tmp_path / "drop").mkdir()
    with served(learned, camera=str(folder)) as (client, service):
        until(lambda: service.camera.alive)
        (folder / "1.jpg").write_bytes(encoded(lamp("green")))
        page.clock.install()
        page.goto(f"{client.base_url}/#task=lamps")
        expect(page.locator("#label")).to_have_text("green")
        yield client, service.camera, folder


def test_a_camera_that_has_sent_nothing_for_a_while_shows_the_age_of_its_frame(page, line, monkeypatch):
    client, camera, folder = line
    with monkeypatch.context() as patch:
        old = replace(camera.newest(), time=time.time() - 7300)
        patch.setattr(camera, "newest", lambda: old)
        assert 7300 <= float(client.get("/camera").headers["Picture-Age"]) < 7900
        expect(page.locator("#badge")).to_have_text("Taken 2 h ago")
        expect(page.locator("#answer")).to_contain_text(re.compile(r"green\s+For a picture taken 2 h ago"))
    (folder / "2.jpg").write_bytes(encoded(lamp("red")))
    expect(page.locator("#label")).to_have_text("red")
    expect(page.locator("#age")).not_to_contain_text(" h ")


def test_an_answer_that_a_hung_service_held_is_dropped_and_a_slow_devices_shows_its_age(page, line):
    held = []
    page.route("**/predict?*", lambda route: held.append(route))

    def answer_late(label):
        until(lambda: page.evaluate("true") and held)  # Playwright hears of requests only while it is called
        route = held.pop()
        page.clock.fast_forward(23_000)
        expect(page.locator("#label")).to_have_text("Waiting for the device")
        expect(page.locator("#badge")).to_have_text("Not live")
        route.fulfill(json=route.fetch().json() | {"label": label})
        until(lambda: page.evaluate("true") and held)

    page.evaluate(NOTE_ANSWERS)
    answer_late("held up")
    answer_late("slow")
    shown = page.evaluate("shown")
    page.unroute_all()
    assert "held up" not in dict(shown)
    assert all(re.search(r"taken \d\d+ s ago", age) for label, age in shown if label == "slow") and "slow" in dict(
        shown
    )


@pytest.mark.parametrize("kept", [400, -200], ids=["header only", "the browser can draw it"])
def test_a_frame_that_cannot_be_judged_takes_the_last_answer_away(page, line, monkeypatch, kept):
    _, _, folder = line
    monkeypatch.setattr("edge_secl.station.sources.folder.PATIENCE_SECONDS", 0.2)
    (folder / "2.jpg").write_bytes(encoded(lamp("green"))[:kept])
    expect(page.locator("#label")).to_have_text("The last picture cannot be judged")


def test_another_model_with_the_same_version_number_answers_anew(page, learned, tmp_path):
    for name in ("first", "second"):
        copy = shutil.copytree(learned, tmp_path / name)
        edge_secl.rename("green", name, copy, task="lamps")
    with served(tmp_path / "first/model.onnx") as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        expect(page.locator("#drop")).to_be_visible()
        drop(page, {"green.jpg": encoded(lamp("green"))})
        expect(page.locator("#label")).to_have_text("first")
        version = client.get("/tasks").json()["version"]
        (tmp_path / "second/model.onnx").replace(tmp_path / "first/model.onnx")
        expect(page.locator("#label")).to_have_text("second")
        assert client.get("/tasks").json()["version"] == version
