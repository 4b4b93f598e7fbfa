"""`edge-secl watch` on bottles.mp4: its states, its agreement with `predict`, its speed, and how far it lags a camera.

The clip is from the Intel IoT Developer Kit's sample videos (CC BY 4.0). Its frames here are model-labelled.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from statistics import mean, median
from typing import Any

import av
from PIL import Image

import edge_secl
from tools.measure import EDGE_SECL, measure, write_results
from tools.servers import HOST, rtsp_camera

REGIONS = {"left": (40, 90, 120, 240), "middle": (255, 90, 120, 240), "right": (470, 90, 130, 240)}
LABELS = {"0": "empty", "1": "bottle"}
LESSONS = {  # frames of the first half: some with nothing moving; and every 50th, four of them with a hand
    "still": {0: "111", 100: "111", 250: "011", 300: "011", 450: "111", 560: "001", 590: "001"},
    "spread": dict.fromkeys(range(0, 600, 50), "111") | {250: "011", 300: "011", 550: "001"},
}
CHECKED = {600: "001", 800: "011", 900: "111", 1000: "110", 1100: "111"}
BARE_LOOP = """
import sys
import av, numpy, onnxruntime
from PIL import Image
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
height, width = session.get_inputs()[0].shape[1:3]
for frame in av.open(sys.argv[2]).decode(video=0):
    image = Image.fromarray(frame.to_ndarray(format="rgb24")).resize((width, height), Image.BILINEAR)
    print(session.run(None, {"image": numpy.asarray(image)[None]})[0].argmax())
"""


def pictures(video: Path, numbers: Sequence[int]) -> Iterator[tuple[int, Image.Image]]:
    with av.open(video) as container:
        yield from ((i, frame.to_image()) for i, frame in enumerate(container.decode(video=0)) if i in numbers)


def lines(*words: object) -> list[dict[str, Any]]:
    return [json.loads(line) for line in measure([*EDGE_SECL, *words, "--json"], 0.5).output.splitlines()]


def teach(video: Path, store: Path, frames: dict[int, str]) -> None:
    crops: dict[str, list[Image.Image]] = {label: [] for label in LABELS.values()}
    for number, picture in pictures(video, list(frames)):
        for (x, y, width, height), state in zip(REGIONS.values(), frames[number], strict=True):
            crops[LABELS[state]].append(picture.crop((x, y, x + width, y + height)))
    teacher = edge_secl.Teacher(store)
    for label, images in crops.items():
        teacher.teach(images, "bottles", label, new=True)


def states(video: Path, _: Path, scratch: Path) -> dict[str, Any]:
    return {name: states_with(video, scratch / name) for name in LESSONS}


def states_with(video: Path, store: Path) -> dict[str, Any]:
    regions = [f"--region={name}={','.join(map(str, box))}" for name, box in REGIONS.items()]
    reported = lines("watch", video, "--store", store, *regions, "--on-change", "--hold", 5)
    right, unknown, changes = 0, 0, {}
    for i, name in enumerate(REGIONS):
        own = [line for line in reported if line["region"] == name]
        for number, truth in CHECKED.items():
            held = [line for line in own if line["frame"] <= number][-1]
            right += int(held["label"] == LABELS[truth[i]])
            unknown += int(bool(held["unknown"]))
        changes[name] = {
            "labels": [[next(run)["frame"], label] for label, run in groupby(own, lambda line: line["label"])],
            "lines": [f"{line['frame']} {line['label']}{' unknown' if line['unknown'] else ''}" for line in own],
        }
    return {"right": right, "called_unknown": unknown, "of": len(CHECKED) * len(REGIONS), "changes": changes}


def agreement(video: Path, store: Path, scratch: Path) -> dict[str, Any]:
    watched = {line["frame"]: line for line in lines("watch", video, "--store", store, "--fps", 1)}
    (folder := scratch / "frames").mkdir()
    for number, picture in pictures(video, list(watched)):
        picture.save(folder / f"{number}.png")
    equal = 0
    for line in lines("predict", folder, "--store", store):
        answer = watched[int(Path(line.pop("path")).stem)]
        equal += int(all(answer[key] == value for key, value in line.items()))
    return {"equal_in_every_key": equal, "of": len(watched)}


def speed(video: Path, store: Path, scratch: Path, rounds: int = 2) -> dict[str, Any]:
    """Whole processes, start-up included, in turns. One thread each, so that CPU time holds no spinning."""

    def seconds(command: Sequence[object]) -> tuple[float, float]:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return measure(command, 0.1).seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    lines("export", "--store", store, "--task", "bottles", "-o", scratch / "bottles.onnx")
    bare = [sys.executable, "-c", BARE_LOOP, scratch / "bottles.onnx", video]
    ours = [*EDGE_SECL, "watch", video, "--store", store, "--json", "--threads", 1]
    runs = [(seconds(bare), seconds(ours)) for _ in range(rounds)]
    return {
        "wall_and_cpu_seconds": [{"bare": theirs, "watch": own} for theirs, own in runs],
        "share_of_bare_loop": median(theirs[0] / own[0] for theirs, own in runs),
        "share_by_cpu_time": median(theirs[1] / own[1] for theirs, own in runs),
    }


def lag(video: Path, store: Path, scratch: Path, count: int = 300) -> dict[str, Any]:
    """Lag is the time between the arrival of an answer's frame and of the newest one decoded when it is given."""
    subprocess.run(["ffmpeg", "-v", "error", "-i", video, "-g", "30", "-bf", "0", scratch / "camera.mp4"], check=True)

    def follow(speed: float, count: int) -> tuple[list[float], list[float], float]:
        with (
            rtsp_camera(scratch, scratch / "camera.mp4", speed=speed).start() as server,
            edge_secl.watch(f"rtsp://{HOST}:{server.port}/camera", store, regions=REGIONS) as answers,
        ):
            infer, inferences, lags, numbers = answers.loop._judge._judge, [], [], []

            def timed(turn: Any) -> Any:
                started, answered = time.perf_counter(), infer(turn)
                inferences.append(time.perf_counter() - started)
                return answered

            answers.loop._judge._judge = timed  # type: ignore[method-assign]
            for answer in islice(answers, len(REGIONS) - 1, count * len(REGIONS), len(REGIONS)):
                lags.append((answers.loop._camera.newest() or answer).time - answer.time)
                numbers.append(answer.frame or 0)
        return inferences, lags, (numbers[-1] - numbers[0]) / (len(numbers) - 1)

    with av.open(video) as container:
        rate = float(container.streams.video[0].average_rate or 30)
    inferences, lags, pace = follow(3 / (rate * mean(follow(2, 50)[0])), count)
    return {
        "frames_for_each_answer": pace,
        "inference_seconds": {"mean": mean(inferences), "most": max(inferences)},
        "lag_in_mean_inferences": {"median": median(lags) / mean(inferences), "most": max(lags) / mean(inferences)},
        "most_lag_in_its_own_inference": max(each / own for each, own in zip(lags, inferences, strict=True)),
    }


def main() -> None:
    parts = {part.__name__: part for part in (states, agreement, speed, lag)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="bottles.mp4")
    parser.add_argument("--only", choices=parts, action="append", help="keep the other results in --out")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    results = json.loads(args.out.read_text()) if args.only and args.out.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, frames in LESSONS.items():
            teach(args.video, Path(scratch, name), frames)
        for name in args.only or parts:
            results[name] = parts[name](args.video, Path(scratch, "spread"), Path(scratch))
            print(name, json.dumps(results[name]), flush=True)
            write_results(args.out, results)


if __name__ == "__main__":
    main()
