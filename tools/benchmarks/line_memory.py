"""The memory of `edge-secl serve --camera --find motion` over a long run of parts, with a history and lessons.

The belt is drawn: six lanes of green discs, of which a quarter are red and fail. The trunk is a narrow, untrained
ResNet, so that the run is short and any growth is the station's own. A client polls as the page does, and at each tenth
of the run it teaches the latest reject.
"""

import argparse
import json
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import linear_regression, median

import av
import httpx
import numpy as np
import psutil
from PIL import Image, ImageDraw, ImageStat
from safetensors.numpy import save_file

import edge_secl
from edge_secl.trunks.resnet import random_resnet18
from tools.measure import EDGE_SECL, high_water_mib, write_results

WIDTH, LANES, LANE, DISC = 160, 6, 40, 22
SPEED, SPACING, ROWS = 8, 56, 60  # pixels a frame; pixels between parts; parts a lane


def film_belt(path: Path, rate: int) -> None:
    """It is empty at both ends."""
    rng = np.random.default_rng(0)
    colours = np.where(rng.random((ROWS, LANES, 1)) < 0.25, (210, 50, 40), (50, 200, 70))
    colours = colours + rng.integers(-25, 25, colours.shape)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"crf": "12", "preset": "ultrafast"})
        assert isinstance(stream, av.VideoStream)
        stream.width, stream.height = WIDTH, LANES * LANE
        for moved in range(-20 * SPEED, (ROWS + 2) * SPACING + WIDTH, SPEED):
            draw = ImageDraw.Draw(picture := Image.new("RGB", (WIDTH, LANES * LANE), (90, 90, 90)))
            for row, lane in np.ndindex(ROWS, LANES):
                x, y = moved - row * SPACING - lane * SPEED, lane * LANE + (LANE - DISC) // 2
                draw.ellipse((x, y, x + DISC, y + DISC), tuple(colours[row, lane].tolist()))
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def learn_discs(video: Path, folder: Path) -> Path:
    """From the parts that the station saves, sorted by their colour."""
    store, trunk = folder / "store", folder / "narrow.safetensors"
    found = sum(1 for _ in edge_secl.watch(video, store, find="motion", save_parts=folder / "parts"))
    print(f"{found} parts found, of {ROWS * LANES}", flush=True)
    for path in (folder / "parts").glob("*.*"):
        red, green, _ = ImageStat.Stat(Image.open(path)).mean
        (target := folder / "discs" / ("red" if red > green else "green")).mkdir(parents=True, exist_ok=True)
        path.rename(target / path.name)
    save_file(random_resnet18(np.random.default_rng(0), width=8), trunk)
    edge_secl.learn(folder / "discs", store, trunk=trunk, size=32, head="gaussian")
    edge_secl.tune(folder / "discs", store, good="green", false_reject=0.05)
    return store


def follow(client: httpx.Client, process: psutil.Popen, parts: int) -> list[tuple[int, float]]:
    """The parts so far and the RSS in MiB, once a second."""
    samples, lessons = [(0, 0.0)], 0
    while samples[-1][0] < parts:
        time.sleep(1)
        client.get("/camera")
        samples.append((client.get("/line").json()["counts"]["total"], process.memory_info().rss / 2**20))
        reds = [x["picture"] for x in client.get("/rejects").json() if x["answers"][0]["label"] == "red"]
        if reds and samples[-1][0] > (lessons + 0.5) * parts / 10 and (picture := client.get(reds[0])).is_success:
            client.post("/teach?task=discs&label=red&force=true", content=picture.content).raise_for_status()
            lessons += 1
            print(*samples[-1], flush=True)
    return samples[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=20_000)
    parser.add_argument("--rate", type=int, default=25, help="the belt's frames a second")
    parser.add_argument("--out", type=Path, default=Path("results/line_memory.json"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        film_belt(video := folder / "belt.mp4", args.rate)
        words = ["--store", learn_discs(video, folder), "--camera", video, "--find", "motion", "--task", "discs"]
        words += ["--history", folder / "line.db", "--history-limit", "1MiB", "--csv", folder / "line.csv"]
        command = [*EDGE_SECL, "serve", "--port", "0", "--json", "--teach", "--threads", "1", *map(str, words)]
        with psutil.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                url = json.loads(process.stdout.readline())["url"]
                with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                    samples = follow(client, process, args.parts)
                    tasks, counts = client.get("/tasks").json(), client.get("/counts").json()
                    lessons = len(client.get("/lessons").json()["lessons"])
                peak, history = high_water_mib(process.pid), sum(x.stat().st_size for x in folder.glob("line.db*"))
            finally:
                process.terminate()
    bounds = pairwise(np.linspace(0, args.parts, 11))
    settled = [sample for sample in samples if sample[0] > args.parts / 5]
    results = {
        "counts": {key: counts[key] for key in ("total", "passed", "failed", "reasons")},
        "lessons": lessons,
        "median_mib_by_tenth": [median(mib for n, mib in samples if low <= n < high) for low, high in bounds],
        "mib_per_10000_parts_after_a_fifth": 1e4 * linear_regression(*zip(*settled, strict=True)).slope,
        "peak_mib": peak,
        "budget_mib": tasks["limits"]["memory"] / 2**20,
        "history_mib": history / 2**20,
    }
    print(json.dumps(results, indent=1))
    write_results(args.out, results)


if __name__ == "__main__":
    main()
