"""The service's page without `--teach`, its API docs and the report, in a real Chromium."""

import re

import pytest
from browsing import CLASS, TASK, drop, fits, note, posts, tab
from playwright.sync_api import expect
from served import served
from support import cli, photos

import edge_secl
from edge_secl.report import render
from edge_secl.station.http.routes import PAGE

LIVE = "● Live"
TRACK = "document.querySelector('#video').srcObject.getTracks()[0]"


@pytest.fixture
def sheet(browser):
    """For the report, which is read at a desk and may name commands."""
    with tab(browser, watched=False) as opened:
        yield opened


def test_the_page_unlocks_labels_and_shows_names_as_text(page, oddly_named, tasks):
    lamp, bolt = photos(tasks["lamps"])[0], photos(tasks["fasteners"])[0]
    with served(oddly_named, token="sesame") as (client, service):
        page.goto(str(client.base_url))
        for token, shown in (("wrong", "#wrong"), ("sesame", "#drop")):
            page.fill("#token", token)
            page.press("#token", "Enter")
            expect(page.locator(shown)).to_be_visible()
        page.click("#to-tasks")
        expect(page.locator("#task-cards h2")).to_have_text([TASK, "fasteners"])
        expect(page.locator("#task-cards .chips span").last).to_be_in_viewport(ratio=1)
        assert not page.locator("#task-cards button").count()

        page.click("#to-teach")
        page.select_option("#task", TASK)
        page.set_input_files("#file", lamp)
        expect(page.locator("#label")).to_have_text(CLASS)
        expect(page.locator(".tile.best")).to_contain_text(f"{service.ready().predict(lamp, TASK).confidence:.0%}")
        expect(page.locator(".tile strong")).to_have_text([CLASS, "green", "red"])
        assert fits(page) and not page.locator("b, img[src=x], button.tile").count()
        expect(page.locator("#new-task")).to_be_hidden()

        drop(page, {"bolt.jpg": bolt.read_bytes()})
        expect(page.locator("#label")).to_have_text("Not recognised")
        assert "%" not in page.inner_text("#telling")
        drop(page, {"notes.jpg": b"123"})
        expect(note(page, "“notes.jpg”. That is not a readable picture")).to_be_visible()


def test_the_page_follows_its_task_and_never_swaps_it(desktop, store, tasks):
    page = desktop
    with served(store) as (client, _):
        page.goto(str(client.base_url))
        page.select_option("#task", "lamps")
        page.reload()
        expect(page.locator("#task")).to_have_value("lamps")
        page.set_input_files("#file", photos(tasks["lamps"])[0])
        expect(page.locator("#label")).to_have_text("amber")
        assert page.locator("#answer").bounding_box()["y"] == page.locator("#looking").bounding_box()["y"]

        edge_secl.rename("amber", "orange", store, task="lamps")
        edge_secl.rename("lamps", "lights", store)
        expect(page.locator("#moved")).to_contain_text("is now called “lights”")
        expect(page.locator("#task")).to_have_value("lights")
        expect(page.locator("#label")).to_have_text("orange")

        picking = page.context.new_page()
        picking.goto(f"{client.base_url}/#task=")
        expect(picking.locator("#drop")).to_be_visible()
        edge_secl.forget("lights", store)
        expect(picking.locator("#moved")).to_contain_text("no longer has “lights”")
        expect(page.locator("#moved")).to_contain_text("no longer on the device")
        expect(page.locator("#label")).to_have_text("No task")
        expect(page.locator("#task option:checked")).to_have_text("lights (removed)")


def test_a_proxys_error_is_put_plainly_and_the_answer_returns_with_the_service(page, learned, tasks):
    with served(learned) as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        expect(page.locator("#drop")).to_be_visible()
        page.route("**/{tasks,predict}?*", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
        page.set_input_files("#file", photos(tasks["lamps"])[0])
        expect(page.locator("#link")).to_contain_text("does not answer")
        expect(page.locator("#answer")).to_have_attribute("data-tone", "problem")
        assert "JSON" not in page.inner_text("body")
        page.unroute_all()
        expect(page.locator("#label")).to_have_text("amber")
        expect(page.locator("#link")).to_be_hidden()


def test_a_live_answer_goes_when_the_service_hangs(page, learned):
    with served(learned) as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        page.click("#camera")
        expect(page.locator("#label")).to_have_text("Not recognised")
        held = []
        page.route("**/predict?*", lambda route: held.append(route))
        expect(page.locator("#label")).to_have_text("Waiting for the device")
        page.unroute_all()
        expect(page.locator("#label")).to_have_text("Not recognised")


@pytest.mark.parametrize("cause", ["stopped", "unplugged", "locked out"])
def test_the_camera_is_released_and_posts_no_more(page, learned, cause):
    with served(learned) as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        page.click("#camera")
        expect(page.locator("#badge")).to_have_text(LIVE)
        if cause == "stopped":
            expect(page.locator("#label")).to_have_text("Not recognised")
            page.click("#stop")
            expect(page.locator("#badge")).to_have_text("Still picture")
            expect(page.locator("#label")).to_have_text("Not recognised")
        elif cause == "unplugged":
            page.evaluate(f"{TRACK}.dispatchEvent(new Event('ended'))")
            expect(page.locator("#label")).to_have_text("The camera has stopped")
        else:
            page.route("**/{tasks,predict}?*", lambda route: route.fulfill(status=401, json={"error": "No."}))
            expect(page.locator("#unlock")).to_be_visible()
        assert page.evaluate(f"{TRACK}.readyState") == "ended"
        sent = posts(page)
        page.wait_for_timeout(1000)
        assert not sent


def test_the_page_needs_nothing_that_safari_15_lacks(page, learned, tasks):
    page.add_init_script("delete AbortSignal.timeout; delete AbortSignal.any; delete Array.prototype.toSorted")
    with served(learned) as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        expect(page.locator("#drop")).to_be_visible()
        page.set_input_files("#file", photos(tasks["lamps"])[0])
        expect(page.locator("#label")).to_have_text("amber")
        expect(page.locator("#outdated")).to_be_hidden()
    styles = "".join(file.read_text() for file in PAGE.rglob("*.css"))
    assert not re.search(r"\dcq[whib]|@container|color-mix|light-dark|subgrid|&", styles)


def test_the_services_messages_lose_their_commands_and_keep_the_users_names(page, learned):
    messages = {
        "The answer took longer than --timeout.": "The answer took longer than the time limit.",
        "No image. Send it as a file (`curl -F file=@PATH`), or as JSON.": "No image.",
        "Task '--a. `b`' has no class \"it's\". Add it with --new (new=true).": "Task “--a. `b`” has no class “it's”.",
        "3 pictures were deleted to stay within --keep-limit.": "3 pictures were deleted to stay within the limit.",
        "Memory ran short in the phase `trunk`. Raise --teach-memory.": "Memory ran short.",
        "it is full. Free some, or set $TMPDIR.": "It is full. Free some.",
    }
    with served(learned) as (client, _):
        page.goto(str(client.base_url))
        said = page.evaluate("async (texts) => texts.map((await import('/page/words.js')).forThePage)", [*messages])
    assert said == [*messages.values()]


def test_the_api_docs_work_offline(browser, learned):
    with served(learned) as (client, _), tab(browser, watched=False) as page:
        page.goto(f"{client.base_url}/docs")
        page.click("[data-path='/tasks']")
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("logits_lamps")


def test_the_report_shows_the_stores_figures_and_names_as_text(sheet, oddly_named, tmp_path):
    cli("report", "--store", oddly_named, "-o", tmp_path / "report.html")
    sheet.goto((tmp_path / "report.html").as_uri())
    first, second = edge_secl.status(oddly_named)["tasks"]

    def row(section, start):
        rows = (text.split("\t") for text in sheet.locator(f"{section} tr").all_inner_texts())
        return [
            cell.strip() for cell in next(cells for cells in rows if cells[0].removesuffix(" weakest") == start)[1:]
        ]

    assert row("section:has-text('Accuracy by task')", TASK)[0] == f"{first['validation']['accuracy']:.1%}"
    assert row("section:has-text('Memory against')", TASK)[1] == f"{first['peak_mib']:,.0f}"
    assert row("section:has-text('Time to learn')", TASK)[-2] == f"{first['seconds']:.1f}"
    assert row("#task-1 .matrix", CLASS)[0] == str(first["validation"]["confusion"][CLASS][CLASS])
    assert row("#task-2", "Pruned") == [str(a - b) for a, b in zip(second["trained"], second["kept"], strict=True)]
    assert fits(sheet) and not sheet.locator("b, img, script").count()


def test_the_report_lists_the_mistakes_of_many_classes_and_bears_an_empty_store(sheet, store):
    found = edge_secl.status(store)
    found["tasks"][0]["validation"] |= {
        "per_class": {f"c{i}": {"images": 0, "accuracy": None} for i in range(50)},
        "confusion": {"c1": {"c1": 9, "c2": 1}, "c7": {"c3": 4}},
    }
    sheet.set_content(render(found))
    assert sheet.locator("table:has-text('Most confused') td").all_inner_texts() == ["c7", "c3", "4", "c1", "c2", "1"]
    for task in found["tasks"]:
        edge_secl.forget(task["name"], store)
    assert "no task" in render(edge_secl.status(store))


def test_the_report_marks_the_weakest_and_shows_long_cjk_headings_whole_and_upright(sheet, learned):
    found, long = edge_secl.status(learned), "表面に細かい傷がある不良品の金属部品"
    first, second = (task["validation"] for task in found["tasks"])
    first |= {
        "accuracy": 0.75,
        "per_class": {"良品": {"images": 4, "accuracy": 1.0}, long: {"images": 4, "accuracy": 0.5}},
        "confusion": {"良品": {"良品": 4}, long: {"良品": 2, long: 2}},
    }
    second |= {"accuracy": 1.0, "per_class": {name: {"images": 4, "accuracy": 1.0} for name in second["per_class"]}}
    found["tasks"] = [task | {"accuracy": task["validation"]["accuracy"]} for task in found["tasks"]]
    sheet.set_content(render(found))
    assert sheet.locator("td:has(mark)").all_inner_texts() == ["lamps weakest", f"{long} weakest"]
    heading = sheet.locator("#task-1 .matrix th span").last
    expect(heading).to_have_css("rotate", "none")
    assert heading.evaluate("span => span.scrollHeight <= span.clientHeight && span.scrollWidth <= span.clientWidth")


def test_the_report_keeps_accuracy_in_view_and_gives_a_taught_task_no_budget(sheet, store, tasks):
    edge_secl.rename("lamps", "line_4_indicator_lamps_" * 6, store)
    edge_secl.Teacher(store).teach(photos(tasks["lamps"])[0], "taught", "amber", new=True)
    sheet.set_content(render(edge_secl.status(store)))
    expect(sheet.locator("main th", has_text="Accuracy")).to_be_in_viewport(ratio=1)
    assert fits(sheet)
    for title in ("Memory against", "Time to learn"):
        assert "not measured" in sheet.locator(f"section:has-text('{title}') tr").last.inner_text()
