"""The service's page, its API docs and the report, in a real Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from served import served
from support import cli, photos

import edge_secl
from edge_secl.report import render

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
TASK, CLASS = "<b>lamps & co?#", "<img src=x onerror=alert(1)>"
DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "dropped.jpg"));
    document.querySelector("#drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser):
    """Of a phone's size. It may raise no error, and reach nothing but this machine."""
    faults = []
    with browser.new_context(viewport={"width": 360, "height": 740}) as context:
        context.route(lambda url: not url.startswith(("http://127.0.0.1:", "file:", "blob:")), block(faults))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert not faults


def block(faults):
    return lambda route: (faults.append(route.request.url), route.abort())


@pytest.fixture
def oddly_named(store):
    edge_secl.rename("amber", CLASS, store, task="lamps")
    edge_secl.rename("lamps", TASK, store)
    return store


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_page_unlocks_labels_and_follows_the_store(page, oddly_named, tasks):
    lamp, bolt = photos(tasks["lamps"])[0], photos(tasks["fasteners"])[0]
    with served(oddly_named, token="sesame") as (client, service):
        page.goto(str(client.base_url))
        for token, shown in (("wrong", "#wrong"), ("sesame", "#drop")):
            page.fill("#token", token)
            page.press("#token", "Enter")
            expect(page.locator(shown)).to_be_visible()
        expect(page.locator("#tasks dt")).to_have_text([TASK, "fasteners"])

        page.select_option("#task", TASK)
        page.set_input_files("#file", lamp)
        expect(page.locator("#label")).to_have_text(CLASS)
        expect(page.locator("#confidence")).to_have_text(f"{service.ready().predict(lamp, TASK).confidence:.1%}")
        expect(page.locator("#unknown")).to_be_hidden()
        assert fits(page) and not page.locator("b, img[src=x]").count()
        page.evaluate(DROP, list(bolt.read_bytes()))
        expect(page.locator("#unknown")).to_be_visible()
        page.evaluate(DROP, [1, 2, 3])
        expect(page.locator("#error")).to_contain_text("image")

        page.click("#camera")
        expect(page.locator("#answer")).to_be_visible()
        page.click("#camera")
        expect(page.locator("#preview")).to_be_visible()

        edge_secl.forget("fasteners", oddly_named)
        expect(page.locator("#tasks dt")).to_have_text([TASK])


def test_the_api_docs_work_offline(page, learned):
    with served(learned) as (client, _):
        page.goto(f"{client.base_url}/docs")
        page.click("[data-path='/tasks']")
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text("logits_lamps")


def test_the_report_shows_the_stores_figures_and_names_as_text(page, oddly_named, tmp_path):
    cli("report", "--store", oddly_named, "-o", tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    first, second = edge_secl.status(oddly_named)["tasks"]

    def row(section, start):
        rows = (text.split("\t") for text in page.locator(f"{section} tr").all_inner_texts())
        return [cell.strip() for cell in next(cells for cells in rows if cells[0] == start)[1:]]

    assert row("section:has-text('Accuracy by task')", TASK)[2] == f"{first['validation']['accuracy']:.1%}"
    assert row("section:has-text('Memory against')", TASK)[1] == f"{first['peak_mib']:,.0f}"
    assert row("section:has-text('Time to learn')", TASK)[-2] == f"{first['seconds']:.1f}"
    assert row("#task-1 .matrix", CLASS)[0] == str(first["validation"]["confusion"][CLASS][CLASS])
    assert row("#task-2", "Pruned") == [str(a - b) for a, b in zip(second["trained"], second["kept"], strict=True)]
    assert fits(page) and not page.locator("b, img, script").count()


def test_the_report_lists_the_mistakes_of_many_classes_and_bears_an_empty_store(page, store):
    found = edge_secl.status(store)
    found["tasks"][0]["validation"] |= {
        "per_class": {f"c{i}": {"images": 0, "accuracy": None} for i in range(50)},
        "confusion": {"c1": {"c1": 9, "c2": 1}, "c7": {"c3": 4}},
    }
    page.set_content(render(found))
    assert page.locator("table:has-text('Most confused') td").all_inner_texts() == ["c7", "c3", "4", "c1", "c2", "1"]
    for task in found["tasks"]:
        edge_secl.forget(task["name"], store)
    assert "no task" in render(edge_secl.status(store))
