"""The page of `serve --teach` and `--camera`, in a real Chromium."""

import random
import re

import pytest
from browsing import CLASS, TASK, drop, fits, posts
from filming import encoded, film, lamp, mjpeg_camera
from PIL import Image, ImageDraw
from playwright.sync_api import expect
from served import served
from support import snapshot

import edge_secl
from edge_secl.store import Store

SMALLEST_TARGET = """Math.min(...[...document.querySelectorAll("button, select, input")]
    .filter((control) => control.checkVisibility()).map((control) => control.offsetHeight))"""


@pytest.fixture
def empty(tmp_path, trunk):
    with served(tmp_path / "empty", teach={"trunk": str(trunk), "size": "48"}) as (client, _):
        yield client, tmp_path / "empty"


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True))


def plate(seed, scratched=False):
    """320 × 160, with a part on the right."""
    picture = Image.new("RGB", (320, 160), (90, 90, 90))
    grain = Image.frombytes("L", (40, 40), random.Random(seed).randbytes(1600)).resize((160, 160)).convert("RGB")
    picture.paste(Image.blend(Image.new("RGB", grain.size, (170, 170, 180)), grain, 0.1), (160, 0))
    if scratched:
        ImageDraw.Draw(picture).ellipse((262, 102, 292, 132), "black")
    return picture


def test_a_newcomer_teaches_from_photos_a_clip_and_the_camera_then_corrects_and_undoes(page, empty, tmp_path):
    client, store = empty
    sent = posts(page)
    page.goto(str(client.base_url))
    page.click("#begin")
    page.fill("#task-name", TASK)
    page.press("#task-name", "Enter")
    expect(page.locator("#step")).to_contain_text("Add a class")
    for name in (CLASS, "green", "screen", "GREEN"):
        page.fill("#class-name", name)
        page.press("#class-name", "Enter")
    page.reload()
    expect(page.locator(".tile strong")).to_have_text([CLASS, "green", "screen"])

    drop(
        page, {f"{seed}.jpg": encoded(lamp("red", seed)) for seed in range(3)} | {"3.tif": encoded(lamp("red"), "TIFF")}
    )
    expect(page.locator("#collected")).to_have_text("4 pictures")
    tile(page, CLASS).click()
    expect(tile(page, CLASS)).to_contain_text("4 pictures")
    page.set_input_files("#file", film(tmp_path / "green.mp4", [lamp("green", seed) for seed in range(10)]))
    expect(page.locator("#collected")).to_have_text("3 pictures")
    tile(page, "green").click()
    expect(tile(page, "green")).to_contain_text("3 pictures")
    page.click("#camera")
    expect(page.locator("#badge")).to_have_text("● Live")
    tile(page, "screen").click()
    expect(tile(page, "screen")).to_contain_text("1 picture")
    assert fits(page) and page.evaluate(SMALLEST_TARGET) >= 48 and not page.locator("b, img[src=x]").count()

    drop(page, {"red.jpg": encoded(lamp("red", 1))})
    expect(page.locator("#label")).to_have_text(CLASS)
    page.evaluate("scrollTo(0, 0)")
    expect(tile(page, "green")).to_be_in_viewport(ratio=1)
    drop(page, {"amber.jpg": encoded(lamp("amber"))})
    expect(page.locator("#answer")).not_to_have_attribute("data-tone", "waiting")
    tile(page, "screen").click()
    expect(page.locator("#label")).to_have_text("screen")
    for left in ("1 picture", "0 pictures"):
        page.click("#undo")
        expect(tile(page, "screen")).to_contain_text(left)
    assert edge_secl.Predictor(store).tasks == {TASK: [CLASS, "green"]}
    documented = client.get("/openapi.json").json()["paths"]
    assert all(url.removeprefix(str(client.base_url)).partition("?")[0] in documented for url in sent)


def test_a_defect_task_with_a_region_is_made_by_keyboard_and_shows_where_the_flaw_is(desktop, empty):
    page, (client, store) = desktop, empty

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.goto(str(client.base_url))
    expect(page.locator("#begin")).to_be_visible()
    press("Tab", "Enter", *"plates", "Tab", "ArrowDown", "Enter")
    expect(page.locator("#learn")).to_be_disabled()
    drop(page, {f"{seed}.jpg": encoded(plate(seed, scratched=seed == 5)) for seed in range(13)})
    expect(page.locator("#learn")).to_have_text("Learn from 13 good parts")
    page.press("#draw", "Enter")
    press(*["ArrowRight"] * 13, *["Shift+ArrowDown"] * 13, "Enter")
    page.press("#learn", "Enter")
    expect(page.locator("#progress")).to_be_visible(timeout=120_000)
    expect(page.locator("#note-text")).to_contain_text("Learned from 12 good parts", timeout=120_000)
    expect(page.locator("#note-text")).to_contain_text("5.jpg")
    assert Store(store).contents().task("plates").region.drawn == (160, 40, 160, 120)

    drop(page, {"bad.jpg": encoded(plate(20, scratched=True))})
    expect(page.locator("#label")).to_contain_text("Fail")
    expect(page.locator("#heat")).to_be_visible()
    frame, box = page.locator("#frame").bounding_box(), page.locator("#boxes div").first.bounding_box()
    x, y = frame["x"] + frame["width"] * 277 / 320, frame["y"] + frame["height"] * 117 / 160
    assert box["x"] < x < box["x"] + box["width"] and box["y"] < y < box["y"] + box["height"]
    tile(page, "Good part").press("Enter")
    expect(page.locator("#harm-cost")).to_contain_text("flaws like it")
    press("Shift+Tab", "Enter")
    expect(page.locator("#label")).to_have_text("Pass")
    expect(page.locator("#boxes div")).to_have_count(0)


def show(page, picture):
    with page.expect_response("**/predict?*"):
        drop(page, {"lamp.jpg": picture})


def names_no_command(page):
    """Closed details and hidden notices count too."""
    return not re.search(r"edge-secl [a-z]|--[a-z]|force=|`", page.text_content("body"))


def test_a_lost_reply_counts_once_and_undo_takes_only_this_pages_lessons(page, store):
    keys, note = [], page.locator("#note-text")

    def lose_reply(route):
        route.fetch()
        route.abort()

    def counted():
        return [(lesson["id"], lesson["label"]) for lesson in edge_secl.lessons(store)]

    page.on("request", lambda request: keys.extend(filter(None, [request.headers.get("idempotency-key")])))
    with served(store, teach={}) as (client, _):
        page.goto(str(client.base_url))
        expect(tile(page, "red")).to_be_visible()
        show(page, encoded(lamp("red", 1)))
        page.route("**/teach?task=*", lose_reply, times=1)
        tile(page, "red").click()
        page.click("#again")
        expect(note).to_contain_text("Taught 1 picture")
        assert keys == [keys[0]] * 2 and counted() == [(keys[0], "red")]
        assert edge_secl.lessons(store)[0]["names"] == ["lamp.jpg"]

        theirs = client.post("/teach?task=lamps&label=red", content=encoded(lamp("red", 2))).json()["id"]
        show(page, encoded(lamp("red", 2)))
        tile(page, "red").click()
        expect(note).to_contain_text("Nothing was added")
        expect(page.locator("#undo")).to_be_hidden()

        show(page, encoded(lamp("red", 3)))
        tile(page, "green").click()
        expect(note).to_contain_text(re.compile("(sure of another label|unlike the other).*tap Undo"))
        assert names_no_command(page)
        tile(page, "red").click()
        expect(note).to_contain_text("in place of")
        later = client.post("/teach?task=lamps&label=green", content=encoded(lamp("green", 4))).json()["id"]
        page.route("**/undo?*", lose_reply, times=1)
        page.click("#undo")
        page.click("#again")
        expect(note).to_contain_text("Undone")
        assert counted() == [(keys[0], "red"), (theirs, "red"), (later, "green")]

        client.post("/approve?name=monday")
        page.click("#undo")
        expect(note).to_contain_text("Too late to undo")
        expect(page.locator("#undo")).to_be_hidden()
        assert len(counted()) == 3


def test_a_harmful_lesson_shows_its_cost_and_is_given_only_on_a_second_word(page, store, tasks):
    edge_secl.tune(tasks["lamps"], store, good="green", false_reject=0.2)
    with served(store, teach={}) as (client, _):
        page.goto(str(client.base_url))
        expect(tile(page, "green")).to_be_visible()
        drop(page, {path.name: path.read_bytes() for path in sorted((tasks["lamps"] / "test" / "red").iterdir())})
        expect(page.locator("#collected")).to_have_text("8 pictures")
        expect(page.locator("#label")).to_contain_text("Fail")
        before = snapshot(store)
        for key in ("Enter", "Escape"):
            tile(page, "green").click()
            expect(page.locator("#harm-cost")).to_be_visible()
            expect(page.locator("#harm-cost")).to_contain_text("sure to be a bad part")
            assert fits(page) and names_no_command(page)
            page.keyboard.press(key)
            expect(page.locator("#note-text")).to_contain_text("Not taught")
        assert snapshot(store) == before

        tile(page, "green").click()
        page.click("#force")
        expect(page.locator("#note-text")).to_contain_text("It was forced")
        assert [lesson["doubtful"] for lesson in edge_secl.lessons(store)] == [True] and names_no_command(page)
        page.click("#undo")
        expect(page.locator("#note-text")).to_contain_text("Undone")
        assert edge_secl.lessons(store) == []


def test_the_devices_camera_answers_live_and_teaches_the_very_frame_on_show(desktop, store):
    page = desktop
    with mjpeg_camera(lamp("green")) as camera, served(store, teach={}, camera=camera.url) as (client, _):
        page.goto(str(client.base_url))
        expect(page.locator("#label")).to_have_text("green")
        page.click("#draw")
        frame = page.locator("#frame").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 10, frame["y"] + frame["height"] / 10)
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] + 9, frame["y"] + frame["height"] + 9)
        page.mouse.up()
        with page.expect_request(lambda request: "region=" in request.url) as asked:
            page.click("#drawn")
        region = [int(value) for value in asked.value.url.partition("region=")[2].partition("&")[0].split("%2C")]
        assert region == pytest.approx([16, 16, 144, 144], abs=1)
        page.click("#draw")
        page.click("#undraw")

        page.click("#stop")
        camera.data = encoded(lamp("red"))
        page.fill("#class-name", "emerald")
        page.press("#class-name", "Enter")
        tile(page, "emerald").click()
        expect(page.locator("#label")).to_have_text("emerald")
        page.click("#device")
        expect(page.locator("#label")).to_have_text("red")

        camera.frozen = True
        expect(page.locator("#label")).to_have_text("The line camera gives no picture")
        expect(page.locator("#badge")).to_have_text("Not live")
        tile(page, "red").click()
        expect(page.locator("#note-text")).to_contain_text("no picture to teach")
        camera.frozen = False
        expect(page.locator("#label")).to_have_text("red")
