"""The page of `serve --teach` in a real Chromium, behind a proxy that loses and delays replies."""

import io
import random
import re
import shutil

import pytest
from browsing import CLASS, DESKTOP, TABLET, TASK, button, drop, is_usable, note, posts, tab, tap, tile
from filming import encoded, film, lamp, mjpeg_camera
from PIL import Image, ImageDraw
from playwright.sync_api import expect
from proxy import lossy
from served import served, until
from support import snapshot

import edge_secl
from edge_secl.data.images.trays import render_tray
from edge_secl.store import Store

PLACES = "[...document.querySelectorAll('.tile')].map((tile) => [tile.offsetLeft, tile.offsetTop])"
CORNER = "(canvas) => [canvas.width / canvas.height, canvas.getContext('2d').getImageData(4, 4, 1, 1).data[0]]"


@pytest.fixture
def empty(tmp_path, trunk):
    with served(tmp_path / "empty", teach={"trunk": str(trunk), "size": "48"}) as (client, service):
        yield client, service, tmp_path / "empty"


def lamps(label, seeds):
    return {f"{label}-{seed}.jpg": encoded(lamp(label, seed)) for seed in seeds}


def taught(store):
    return [(lesson["label"], lesson["images"]) for lesson in edge_secl.lessons(store)]


def plate(seed, scratched=False):
    """320 × 160, with a part on the right."""
    picture = Image.new("RGB", (320, 160), (90, 90, 90))
    grain = Image.frombytes("L", (40, 40), random.Random(seed).randbytes(1600)).resize((160, 160)).convert("RGB")
    picture.paste(Image.blend(Image.new("RGB", grain.size, (170, 170, 180)), grain, 0.1), (160, 0))
    if scratched:
        ImageDraw.Draw(picture).ellipse((262, 102, 292, 132), "black")
    return picture


def test_on_a_phone_each_tap_teaches_what_is_on_show_and_counts_once(page, empty, tmp_path):
    client, _, store = empty
    with lossy(client, "/tray/start", "/tray/teach", "/teach", "/undo") as proxy:
        sent = posts(page)
        page.goto(proxy.url)
        page.click("#begin")
        page.keyboard.type(TASK + "\n")
        expect(page.locator("#class-name")).to_be_focused()
        page.keyboard.type(f"screen\ngreen\n{CLASS}\nGREEN\n")
        tile(page, "screen").click()
        expect(note(page, "There is no picture")).to_be_visible()
        drop(page, lamps("red", range(3)) | {"3.tif": encoded(lamp("red"), "TIFF"), "cut.jpg": b"\xff\xd8\xff"})
        expect(note(page, "Not added, 1 of 5: “cut.jpg”")).to_be_visible()
        expect(note(page, "There is no picture")).to_be_hidden()
        page.reload()
        expect(page.locator("#collected")).to_have_text("4 in the tray")
        expect(page.locator(".tile strong")).to_have_text(["screen", "green", CLASS])
        places = page.evaluate(PLACES)
        page.click("#choose-all")
        expect(page.locator("#mosaic canvas")).to_have_count(4)
        tile(page, CLASS).dblclick()
        expect(note(page, "Taught 4 pictures")).to_have_attribute("data-tone", "pass")  # the first is no warning
        assert page.evaluate(PLACES) == places and taught(store) == [(CLASS, 4)]

        page.set_input_files("#file", film(tmp_path / "green.mp4", [lamp("green", seed) for seed in range(10)]))
        drop(page, lamps("green", [20]))  # while the clip is being read
        expect(page.locator("#label")).to_have_text("4 pictures chosen")
        page.locator("#thumbnails button").nth(1).click()
        proxy.held.add("/tray/teach")
        tile(page, "screen").click()
        tile(page, "green").click()  # during the lesson that it mends
        expect(note(page, "Teaching 1 picture")).to_have_count(2)
        proxy.held.clear()
        expect(note(page, "as “green”, in place of")).to_be_visible()
        assert taught(store) == [(CLASS, 4), ("green", 1)]

        page.click("#camera")
        expect(page.locator("#badge")).to_have_text("● Live")
        tile(page, "screen").dblclick()
        expect(tile(page, "screen")).to_contain_text("1 picture")
        assert taught(store)[2:] == [("screen", 1)] and page.evaluate(PLACES) == places and is_usable(page)
        button(page, "Undo").click()
        expect(note(page, "Undone")).to_be_visible()
        expect(tile(page, "screen")).to_contain_text("0 pictures")

        page.click("#stop")
        page.click("#new-task")
        page.keyboard.type("other\n")
        expect(page.locator("#task")).to_have_value("other")
        expect(page.locator("#drop")).to_be_visible()
        expect(page.locator("#tray")).to_be_hidden()
        page.select_option("#task", TASK)
        expect(page.locator("#collected")).to_have_text("3 in the tray")
        assert edge_secl.Predictor(store).tasks == {TASK: [CLASS, "green"]} and len(proxy.lost) > 6
        documented = client.get("/openapi.json").json()["paths"]
        assert all(url.removeprefix(proxy.url).partition("?")[0] in documented for url in sent)


def test_a_defect_task_is_made_by_keyboard_and_a_learn_is_reported_after_a_reload(desktop, empty):
    page, (client, service, store) = desktop, empty

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    with lossy(client, "/tray/learn") as proxy:
        page.goto(proxy.url)
        expect(page.locator("#begin")).to_be_visible()
        page.press("#begin", "Enter")
        press(*"plates", "Tab", "ArrowDown", "Enter")
        expect(page.locator("#learn")).to_be_disabled()
        drop(page, {f"{seed}.jpg": encoded(plate(seed, scratched=seed == 5)) for seed in range(14)})
        expect(page.locator("#learn")).to_have_text("Learn from 14 good parts")
        expect(page.locator("#badge")).to_be_visible()
        page.press("#leave-out", "Enter")
        expect(page.locator("#draw")).to_be_enabled()
        page.press("#draw", "Enter")
        expect(page.locator("#region")).to_be_focused()
        press(*["ArrowRight"] * 13, *["Shift+ArrowDown"] * 13, "Enter")
        first = page.locator("#thumbnails canvas").first
        until(lambda: first.evaluate(CORNER)[1] > 140)  # the part, and not the floor beside it
        assert first.evaluate(CORNER)[0] == pytest.approx(4 / 3, abs=0.02)

        teaching = service.lessons._teaching
        budget, teaching.memory_budget = teaching.memory_budget, 2**20
        page.press("#learn", "Enter")
        until(lambda: page.evaluate("true") and service.lessons.learning)
        page.reload()
        expect(note(page, "“plates” was not learned.*still in its tray")).to_have_attribute("data-tone", "fail")
        teaching.memory_budget = budget
        page.press("#learn", "Enter")
        expect(note(page, "Learned “plates” from 12 good parts.*% of good parts")).to_be_visible(timeout=120_000)
        expect(page.get_by_label("Picture 1, 5.jpg")).to_be_visible()  # it was left out
        assert Store(store).contents().task("plates").region.drawn == (160, 40, 160, 120)

        drop(page, {"bad.jpg": encoded(plate(20, scratched=True))})
        expect(page.locator("#label")).to_have_text("Fail")
        expect(page.locator("#heat")).to_be_visible()
        frame, box = page.locator("#frame").bounding_box(), page.locator("#boxes div").first.bounding_box()
        x, y = frame["x"] + frame["width"] * 277 / 320, frame["y"] + frame["height"] * 117 / 160
        assert box["x"] < x < box["x"] + box["width"] and box["y"] < y < box["y"] + box["height"]

        page.press("#to-tasks", "Enter")
        button(page, "Pass mark").press("Enter")
        expect(page.locator("#rejected")).to_contain_text("About")
        expect(page.locator("#set-mark")).to_be_in_viewport()
        tile(page, "Has a defect").press("Enter")
        expect(page.locator("#missed")).to_have_text("0 of 1")
        page.press("#mark", "Home")
        page.press("#set-mark", "Enter")
        expect(note(page, "is set")).to_be_visible()
        rejected = edge_secl.status(store)["tasks"][0]["expected_rejected"]
        expect(note(page, "is set")).to_contain_text(f"Good parts rejected: about {rejected:.0%}")
        assert rejected > 0.5 and not taught(store)


def test_on_a_tablet_a_refusal_asks_a_failure_stays_and_any_tab_can_undo(browser, store, tasks):
    edge_secl.tune(tasks["lamps"], store, good="green", false_reject=0.2)
    with (
        served(store, teach={}) as (client, _),
        lossy(client, "/approve", "/rollback") as proxy,
        tab(browser, TABLET, has_touch=True) as page,
    ):
        page.goto(f"{proxy.url}/#view=lessons")
        page.fill("#by", "Early shift")
        page.click("#approve")
        page.keyboard.type("monday\n")
        expect(page.locator("#approved")).to_contain_text(re.compile("monday.*In use"))
        page.click("#to-teach")
        expect(tile(page, "green")).to_be_visible()
        drop(page, {path.name: path.read_bytes() for path in sorted((tasks["lamps"] / "test" / "red").iterdir())})
        expect(page.locator("#label")).to_have_text("8 pictures chosen")
        before = snapshot(store)
        for key in ("Enter", "Escape"):
            tap(tile(page, "green"))
            expect(page.locator("dialog .notice")).to_contain_text("sure to be a bad part")
            assert is_usable(page)
            page.keyboard.press(key)
            expect(note(page, "Not taught.*Nothing was changed")).to_be_visible()
        assert snapshot(store) == before
        tap(tile(page, "green"))
        button(page, "Teach it anyway").tap()
        expect(note(page, "Taught 8.*It was forced")).to_be_in_viewport(ratio=1)
        last = page.locator(".tile").last.bounding_box()
        assert note(page, "Taught 8").bounding_box()["y"] > last["y"] + last["height"]

        drop(page, lamps("red", [1]))
        expect(page.locator("#label")).to_have_text("Fail")
        proxy.down = True
        tile(page, "red").tap()
        expect(note(page, "may have been done")).to_be_visible()
        expect(page.locator("#link")).to_be_visible()
        proxy.down = False
        expect(page.locator("#link")).to_be_hidden()
        drop(page, lamps("green", [2]))
        expect(page.locator("#collected")).to_have_text("2 in the tray")
        expect(page.locator("#badge")).to_be_visible()
        tile(page, "green").tap()
        expect(note(page, "Taught 1 picture as “green”")).to_be_visible()
        button(page, "Try again").tap()
        expect(note(page, "Taught 1 picture as “red”")).to_be_visible()

        with tab(browser, DESKTOP) as other:
            other.goto(f"{proxy.url}/#view=lessons")
            forced = other.locator("#taught li", has_text="8 pictures as “green”")
            expect(forced).to_contain_text(re.compile("Early shift.*Doubtful. It was forced"))
            forced.get_by_role("button").dblclick()
            expect(note(other, "Undone: 8 pictures")).to_be_visible()
            expect(other.locator("#taught li").last).to_contain_text("Undone")
            assert taught(store) == [("green", 1), ("red", 1)]
            expect(page.locator("#collected")).to_have_text("8 in the tray")
            button(other, "Return to monday").click()
            button(other, "Return to it").click()
            expect(note(other, "as it was in “monday”")).to_be_visible()
        assert taught(store) == []


def test_tasks_and_classes_are_renamed_joined_removed_and_learned_anew(desktop, store):
    page = desktop

    def card(name):
        return page.get_by_role("region", name=name, exact=True)

    def edit(name, how):
        tap(button(page, f"Change the class {name}"))
        button(page, how).click()

    with served(store, teach={}) as (client, _), lossy(client, "/rename", "/forget", "/tray/mark") as proxy:
        page.goto(f"{proxy.url}/#view=tasks&task=lamps")
        card("lamps").get_by_role("button", name="Rename").click()
        page.keyboard.type("Fasteners\n")  # taken, so the dialog stays
        page.get_by_label("Its new name").fill(TASK)
        page.keyboard.press("Enter")
        expect(card(TASK)).to_be_visible()
        edit("amber", "Rename")
        page.get_by_label("Its new name").fill(CLASS)
        page.keyboard.press("Enter")
        edit(CLASS, "Join")
        page.get_by_label("red", exact=True).check()
        button(page, "Join them").click()
        edit("nut", "Remove")
        button(page, "Remove the class").click()
        expect(note(page, "“nut” is removed")).to_be_visible()
        assert edge_secl.Predictor(store).tasks == {TASK: ["green", "red"], "fasteners": ["bolt", "washer"]}
        card("fasteners").get_by_role("button", name="Delete").click()
        button(page, "Delete the task").click()
        expect(card("fasteners")).to_be_hidden()
        assert is_usable(page) and not page.locator("#notes [data-tone=fail]").count()

        button(page, "Pass mark").click()
        page.get_by_label("green", exact=True).check()
        for label in ("green", "red"):
            drop(page, lamps(label, range(5)))
            expect(page.locator("#label")).to_have_text("5 pictures chosen")
            tile(page, label).click()
            expect(tile(page, label)).to_contain_text("5 pictures")
        expect(page.locator("#mark-hint")).to_contain_text("5 good and 5 bad")
        page.press("#mark", "Home")
        shown = page.inner_text("#rejected")
        page.click("#set-mark")
        expect(note(page, "is set")).to_be_visible()
        expect(page.locator("#prompt")).to_have_text("Tap what all 5 show")  # and no longer only label them
        predictor = edge_secl.Predictor(store)
        rejected = sum(predictor.predict(x).verdict == "fail" for x in lamps("green", range(5)).values())
        assert rejected and shown == f"{rejected} of 5"
        assert edge_secl.status(store)["tasks"][0]["pass_mark"]["rejected"] == rejected

        page.click("#to-tasks")
        button(page, "Relearn").click()
        button(page, "Collect pictures").click()
        button(page, "Learn anew from 10 pictures").click()
        expect(note(page, "Learned .* from 10 pictures")).to_be_visible(timeout=120_000)
        assert edge_secl.status(store)["versions"][-1]["action"] == f"replace {TASK}"


def test_boxes_are_proposed_mended_by_touch_and_keyboard_and_taught(browser, finding, tmp_path):
    store = shutil.copytree(finding, tmp_path / "store")
    picture, _ = render_tray(["screw"] * 3 + ["nut"], random.Random(2))
    with (
        served(store, teach={}) as (client, _),
        lossy(client, "/tray/teach", "/expect") as proxy,
        tab(browser, TABLET, has_touch=True, color_scheme="dark") as page,
    ):
        finger, boxes = page.context.new_cdp_session(page), page.locator("#outlines > div")

        def drag(*points):
            frame = page.locator("#frame").bounding_box()
            for kind, (x, y) in zip(("touchStart", "touchMove"), points, strict=True):
                point = {"x": frame["x"] + x * frame["width"], "y": frame["y"] + y * frame["height"]}
                finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
            finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        def held():
            (entry,) = client.get("/trays?task=trays").json()[0]["pictures"]
            return [(x["label"], *(round(x[key], 2) for key in ("x", "y", "width"))) for x in entry["boxes"] or ()]

        page.goto(f"{proxy.url}/#task=trays")
        expect(page.locator("#drop")).to_be_visible()
        drop(page, {"tray.png": encoded(picture, "PNG")})
        expect(page.locator("#outlines.proposed > div")).to_have_count(4)
        tile(page, "nut").tap()
        drag((0.005, 0.005), (0.205, 0.205))
        expect(boxes).to_have_count(5)
        drag((0.1, 0.1), (0.205, 0.105))
        boxes.last.press("ArrowDown")
        page.keyboard.press("Shift+ArrowRight")
        page.keyboard.press("1")
        until(lambda: page.evaluate("true") and held()[-1:] == [("screw", 0.11, 0.02, 0.21)])
        page.reload()
        page.locator("#thumbnails button").tap()
        boxes.nth(4).tap()
        page.tap("#delete-box")
        page.press("#add-box", "Enter")
        expect(boxes.nth(4)).to_be_focused()
        page.keyboard.press("Delete")
        page.locator("#outlines > div", has_text="screw").first.press("Delete")
        page.tap("#boxed")
        expect(note(page, "Taught 1 picture with 1 nut, 2 screw")).to_be_visible()
        expect(page.locator("#label")).to_have_text("3 objects")
        assert is_usable(page)

        page.tap("#to-tasks")
        button(page, "Pass mark").tap()
        page.get_by_label("At least screw").fill("4")
        page.keyboard.press("Enter")
        expect(note(page, "now passes at least 4 “screw”")).to_be_visible()
        page.tap("#to-teach")
        expect(page.locator("#reason")).to_have_text("Found: 2 “screw”, 1 “nut”. Expected: at least 4 “screw”.")


def test_the_devices_camera_teaches_the_very_frame_on_show_and_a_still_scene_is_collected_once(desktop, store):
    page = desktop
    with mjpeg_camera(lamp("green")) as camera, served(store, teach={}, camera=camera.url) as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        expect(page.locator("#label")).to_have_text("green")
        page.click("#draw")
        frame = page.locator("#frame").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 10, frame["y"] + frame["height"] / 10)
        page.mouse.down()
        for step in range(40):  # for longer than an answer may take
            page.mouse.move(frame["x"] + frame["width"] + step, frame["y"] + frame["height"] + 9)
            page.wait_for_timeout(80)
            assert page.inner_text("#label") == "Drawing a region"
        page.mouse.up()
        with page.expect_request(lambda request: "region=" in request.url) as asked:
            page.click("#drawn")
        region = [int(value) for value in asked.value.url.partition("region=")[2].partition("&")[0].split("%2C")]
        assert region == pytest.approx([16, 16, 144, 144], abs=1)
        page.click("#draw")
        page.click("#undraw")

        page.click("#record")
        expect(page.locator("#collected")).to_have_text("1 in the tray")
        camera.data = encoded(lamp("green").point(lambda level: level + 2))  # as a camera's noise would change it
        page.wait_for_timeout(1200)
        camera.data = encoded(lamp("amber"))
        expect(page.locator("#label")).to_have_text("amber")
        expect(page.locator("#prompt")).to_have_text("Tap what all 2 show")
        page.click("#stop")
        page.click("#device")
        expect(page.locator("#label")).to_have_text("amber")

        page.click("#stop")
        camera.data = encoded(lamp("green"))
        page.fill("#class-name", "orange")
        page.press("#class-name", "Enter")
        tile(page, "orange").click()
        expect(page.locator("#label")).to_have_text("orange")
        expect(page.locator("#collected")).to_have_text("2 in the tray")
        assert [lesson["was"] for lesson in edge_secl.lessons(store)] == [["amber"]]
        page.click("#device")
        expect(page.locator("#label")).to_have_text("green")

        camera.frozen = True
        expect(page.locator("#label")).to_have_text("The line camera gives no picture")
        expect(page.locator("#badge")).to_have_text("Not live")
        tile(page, "red").click()
        expect(note(page, "Choose pictures in the tray")).to_be_visible()
        page.click("#to-line")
        expect(page.locator("#alerts")).to_contain_text("Fault. The camera gives no picture")
        camera.frozen = False
        expect(page.locator("#live-badge")).to_have_text("● Live")
        expect(page.locator("#alerts")).to_be_hidden()


def test_a_rotated_webp_stands_as_the_model_sees_it(page, learned):
    exif = Image.Exif()
    exif[0x0112] = 6
    plate(0).save(file := io.BytesIO(), "WEBP", exif=exif)
    with served(learned) as (client, _):
        page.goto(f"{client.base_url}/#task=lamps")
        expect(page.locator("#drop")).to_be_visible()
        drop(page, {"turned.webp": file.getvalue()})
        assert page.locator("#preview img").evaluate("(x) => [x.naturalWidth, x.naturalHeight]") == [160, 320]
