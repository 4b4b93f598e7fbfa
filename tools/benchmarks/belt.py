"""Parts on a belt: whether each is found once and judged rightly, how fast, and whether any is missed live.

A belt is a folder with good.mp4, shift.mp4, and shift.json, which gives each part's `good`, `lane` (0 is the upper half
of the picture) and the `frame` at which it is nearest the middle.
"""

import argparse
import csv
import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
from threadpoolctl import threadpool_limits

from edge_secl.core.framing import Box
from edge_secl.station.parts.motion import MotionFinder
from edge_secl.station.sources.source import Frame
from tools.measure import EDGE_SECL, machine, measure, write_results
from tools.servers import HOST, Server, free_port, wait_until

NEAR = 3  # frames between a part's truth and its line
FIND = ("--find", "motion")
Line = dict[str, Any]


def lines(*words: object) -> list[Line]:
    return [json.loads(line) for line in measure([*EDGE_SECL, *words, "--json"], 0.5).output.splitlines()]


def learned(belt: Path, work: Path, trunk: str) -> Path:
    """A store with the task `parts`, from the parts of good.mp4 with no labelling. What `work` has is used again."""
    saved, store = work / belt.name / "parts", work / belt.name / trunk
    if not saved.exists():
        lines("watch", belt / "good.mp4", *FIND, "--save-parts", saved)
    if not store.exists():
        chosen = () if trunk == "default" else ("--trunk", trunk)
        lines("learn", "--task-dir", saved, "--kind", "defect", "--store", store, *chosen)
    return store


def frames_and_height(video: Path) -> tuple[int, int]:
    with av.open(video) as container:
        return container.streams.video[0].frames, container.streams.video[0].height


def scored(belt: Path, found: Sequence[Line]) -> dict[str, int]:
    height, left, right, caught, rejected = frames_and_height(belt / "shift.mp4")[1], list(found), 0, 0, 0
    truths = json.loads((belt / "shift.json").read_text())
    for truth in truths:
        for line in left:
            lane = int(2 * line["box"]["y"] + line["box"]["height"] > height)
            if lane == truth["lane"] and abs(line["frame"] - truth["frame"]) <= NEAR and not line.get("error"):
                failed = line["verdict"] == "fail"
                right += failed != truth["good"]
                caught += failed and not truth["good"]
                rejected += failed and truth["good"]
                left.remove(line)
                break
    missed = len(truths) - len(found) + len(left)
    return {"parts": len(found), "missed": missed, "right": right, "bad_caught": caught, "good_rejected": rejected}


def verdicts(args: argparse.Namespace, work: Path) -> dict[str, Any]:
    results = {}
    for belt in args.belts:
        store = learned(belt, work, args.trunk)
        found = lines("watch", belt / "shift.mp4", *FIND, "--task", "parts", "--store", store)
        results[belt.name] = {"saved": len(list(store.with_name("parts").iterdir())), **scored(belt, found)}
        print(belt.name, results[belt.name], flush=True)
    return {"trunk": args.trunk, **results}


def clips(args: argparse.Namespace, _: Path) -> dict[str, Any]:
    found = {clip.name: lines("watch", clip, *FIND) for clip in args.clip}
    return {name: {"parts": len(x), "errors": sum("error" in line for line in x)} for name, x in found.items()}


def speed(args: argparse.Namespace, _: Path) -> dict[str, Any]:
    """On one core, by the processor's time, without decoding."""
    finder, seconds = MotionFinder(), []
    with av.open(args.belts[0] / "shift.mp4") as container, threadpool_limits(1):
        for number, decoded in enumerate(container.decode(video=0)):
            frame = Frame(number, decoded.time, "shift.mp4", decoded.to_image)
            assert frame.image  # decoded now, and kept
            started = time.thread_time()
            finder.see(frame)
            seconds.append(time.thread_time() - started)
    return {"frames": len(seconds), "frames_a_second": len(seconds) / sum(seconds), "slowest_ms": 1000 * max(seconds)}


def live(args: argparse.Namespace, work: Path) -> dict[str, Any]:
    """`serve` plays the clip over and over. The round that counts is the first whole one with the page open."""
    from playwright.sync_api import sync_playwright

    belt, port, table = args.belts[0], free_port(), work / f"live{time.time_ns()}.csv"
    store, (length, _) = learned(belt, work, "resnet18"), frames_and_height(belt / "shift.mp4")
    words = ["serve", "--camera", belt / "shift.mp4", *FIND, "--task", "parts", "--store", store, "--csv", table]

    def rows() -> list[Line]:
        return list(csv.DictReader(table.read_text("utf-8-sig").splitlines())) if table.exists() else []

    with Server(port, [*EDGE_SECL, *words, "--port", port]).start(), sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://{HOST}:{port}/")
        wait_until(rows)
        first = (int(rows()[-1]["frame"]) // length + 1) * length
        while int(rows()[-1]["frame"]) < first + length:
            page.wait_for_timeout(1000)
        load = os.getloadavg()[0]
    counted = [row for row in rows() if first <= int(row["frame"]) < first + length]
    found = [row | {"frame": int(row["frame"]) - first, "box": Box.parse(row["box"])._asdict()} for row in counted]
    skipped = int(counted[-1]["skipped"]) - int(counted[0]["skipped"])
    return {**scored(belt, found), "frames_skipped": skipped, "load": load}


def main() -> None:
    measures = {part.__name__: part for part in (verdicts, clips, speed, live)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("belts", type=Path, nargs="+")
    parser.add_argument("--clip", type=Path, action="append", default=[], help="another video, to count its parts")
    parser.add_argument("--trunk", default="default", help="for the verdicts")
    parser.add_argument("--only", choices=measures, action="append", help="keep the other results in --out")
    parser.add_argument("--work", type=Path, help="keep the parts and stores here, and use them again")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    results = json.loads(args.out.read_text()) if args.only and args.out.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.only or measures:
            results |= {"machine": machine(), name: measures[name](args, args.work or Path(scratch))}
            print(name, json.dumps(results[name]), flush=True)
            write_results(args.out, results)


if __name__ == "__main__":
    main()
