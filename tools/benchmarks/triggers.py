"""Trigger `serve --camera` by Modbus, with lessons and camera outages among the triggers, and check every result.

The camera shows twelve pictures in turn, and the task has a class for each. So the class id that the PLC reads says
which frame was judged, whatever the station believes. A result is stale if the camera had sent a later frame than that
one before the trigger was written. Latency runs from writing the coil to the reply that shows `valid`.
"""

import argparse
import colorsys
import io
import itertools
import json
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pymodbus.client import ModbusTcpClient

import edge_secl
from tools.measure import EDGE_SECL, measure, write_results
from tools.servers import HOST, free_port, wait_until

LABELS = "abcdefghijkl"
GOOD = LABELS[::2]
TIMEOUT = 1.0  # the station's
OUTAGES = (("frozen", 2.0), ("hung up", 1.0), ("frozen", 0.5))  # in turn; the last is too short to be a fault
POLL_SECONDS = 0.002
MARGIN_MS = 20


def picture(label: str, rng: random.Random) -> bytes:
    hue = LABELS.index(label) * 5 % len(LABELS) / len(LABELS)
    red, green, blue = (round(x) for x in colorsys.hsv_to_rgb(hue, 0.8, rng.uniform(190, 230)))
    image = Image.new("RGB", (640, 480), (red, green, blue))
    middle = 320 + rng.uniform(-20, 20), 240 + rng.uniform(-20, 20)
    ImageDraw.Draw(image).text(middle, label.upper(), "black", ImageFont.load_default(300), "mm")
    image.save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def learn(scratch: Path, size: int, rng: random.Random) -> Path:
    for label, split, number in itertools.product(LABELS, ("train", "test"), range(8)):
        (folder := scratch / "letters" / split / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(picture(label, rng))
    where = ["--task-dir", scratch / "letters", "--store", scratch / "store"]
    measure([*EDGE_SECL, "learn", *where, "--head", "gaussian", "--size", size], 0.2)
    measure([*EDGE_SECL, "tune", *where, "--miss", 0.1, *(x for label in GOOD for x in ("--good", label))], 0.2)
    return scratch / "store"


def model_ms(store: Path, frame: bytes) -> float:
    """The median, with no decoding and nothing else running."""
    predictor, image, times = edge_secl.Predictor(store, threads=1), Image.open(io.BytesIO(frame)).convert("RGB"), []
    for _ in range(40):
        started = time.perf_counter()
        predictor.predict(image, task="letters")
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times))


class Camera(ThreadingHTTPServer):
    """MJPEG, at a steady rate."""

    def __init__(self, pictures: list[bytes], fps: float) -> None:
        super().__init__((HOST, 0), _Stream)
        self.pictures, self.period = pictures, 1 / fps
        self.sent: list[float] = []  # when each frame began to leave. Frame n shows picture n % 12
        self.fault, self.fault_ends = "", 0.0
        self.newest: object = None  # the connection that gets the frames


class _Stream(BaseHTTPRequestHandler):
    server: Camera
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        camera = self.server
        camera.newest = self
        with suppress(OSError):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
            while camera.newest is self:
                if time.monotonic() > camera.fault_ends:
                    data = camera.pictures[len(camera.sent) % len(LABELS)]
                    camera.sent.append(time.monotonic())
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(data)
                    self.wfile.write(head + data + b"\r\n")
                elif camera.fault == "hung up":
                    return
                time.sleep(camera.period - time.monotonic() % camera.period)

    def log_message(self, *_: Any) -> None:
        pass


class Trial(NamedTuple):
    written: float
    seen: float
    passed: bool
    number: int
    verdict: int
    class_id: int
    in_outage: bool  # or before the station was ready again
    in_lesson: bool


def handshake(plc: ModbusTcpClient, in_outage: bool, in_lesson: bool) -> Trial:
    written = time.monotonic()
    plc.write_coil(0, True)
    while not (bits := plc.read_discrete_inputs(0, count=5).bits)[1]:
        if time.monotonic() - written > 30:
            raise SystemExit("A trigger got no result in 30 s.")
        time.sleep(POLL_SECONDS)
    seen = time.monotonic()
    number, verdict, class_id = plc.read_input_registers(1, count=3).registers
    return Trial(written, seen, bits[2], number, verdict, class_id, in_outage, in_lesson)


def run(plc: ModbusTcpClient, camera: Camera, url: str, triggers: int, rng: random.Random) -> tuple[list[Trial], int]:
    """A lesson starts every 100 triggers, and an outage every 200. Also returns how many lessons were taken."""

    def ready() -> bool:
        return plc.read_discrete_inputs(0).bits[0]

    def teach(label: str, data: bytes) -> None:
        client.post("/teach", params={"task": "letters", "label": label}, content=data).raise_for_status()

    trials, outages = [], itertools.cycle(OUTAGES)
    lessons: list[Future[None]] = []
    with ThreadPoolExecutor(1) as teacher, httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
        wait_until(ready)
        for number in range(triggers):
            if number % 100 == 20:
                lessons.append(teacher.submit(teach, label := rng.choice(LABELS), picture(label, rng)))
            if number % 200 == 150:
                camera.fault, seconds = next(outages)
                camera.fault_ends = time.monotonic() + seconds
            in_outage = camera.sent[-1] < camera.fault_ends or not ready()
            time.sleep(0.2 if in_outage else rng.uniform(0, camera.period))
            trials.append(handshake(plc, in_outage, not all(lesson.done() for lesson in lessons)))
    return trials, len([lesson.result() for lesson in lessons])


def summary(trials: list[Trial], sent: list[float], counts: Sequence[int]) -> dict[str, Any]:
    def spread(chosen: list[Trial]) -> dict[str, float]:
        times = [1000 * (x.seen - x.written) for x in chosen]
        found = np.percentile(times, [50, 99, 100]).tolist() if times else []
        return {"triggers": len(times), **dict(zip(("median", "p99", "most"), found, strict=False))}

    judged, stale, leads = [x for x in trials if x.verdict != 3], 0, []
    for trial in judged:
        before, last = np.searchsorted(sent, [trial.written, trial.seen]) - 1
        frame = last - (last - trial.class_id) % len(LABELS)  # the latest that can have been judged
        stale += int(frame < before)
        leads += [1000 * (trial.written - sent[frame])] * int(frame <= before)
    passed, failed = counts[0] << 16 | counts[1], counts[2] << 16 | counts[3]
    return {
        "triggers": len(trials),
        "one_result_each": [x.number for x in trials] == list(range(1, len(trials) + 1))
        and passed + failed == len(trials),
        "stale": stale,
        "frames_on_their_way_at_the_trigger": len(leads),
        "longest_on_its_way_ms": max(leads, default=0.0),
        "wrong_passes": sum(x.passed and (x.verdict != 1 or LABELS[x.class_id] not in GOOD) for x in trials),
        "passed": passed,
        "not_judged": len(trials) - len(judged),
        "not_judged_outside_outages": sum(x.verdict == 3 and not x.in_outage for x in trials),
        "latency_ms": spread([x for x in trials if not x.in_outage]),
        "latency_in_lessons_ms": spread([x for x in trials if x.in_lesson and not x.in_outage]),
        "latency_in_outages_ms": spread([x for x in trials if x.in_outage]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triggers", type=int, default=2000)
    parser.add_argument("--fps", type=float, default=50)
    parser.add_argument("--size", type=int, default=160, help="of ResNet-18's input")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, rng, port = parser.parse_args(), random.Random(0), free_port()
    with tempfile.TemporaryDirectory() as scratch, Camera([picture(x, rng) for x in LABELS], args.fps) as camera:
        store = learn(Path(scratch), args.size, rng)
        model = model_ms(store, camera.pictures[0])
        threading.Thread(target=camera.serve_forever, daemon=True).start()
        words = [
            "serve",
            "--camera",
            f"http://{HOST}:{camera.server_port}/video",
            "--store",
            store,
            "--task",
            "letters",
        ]
        words += ["--trigger", "--modbus", f"{HOST}:{port}", "--history", f"{scratch}/history.db", "--teach"]
        words += ["--timeout", TIMEOUT, "--threads", 1, "--port", 0, "--json"]
        with subprocess.Popen([*EDGE_SECL, *map(str, words)], stdout=subprocess.PIPE) as station:
            try:
                assert station.stdout
                url, plc = json.loads(station.stdout.readline())["url"], ModbusTcpClient(HOST, port=port, retries=0)
                wait_until(plc.connect)
                trials, lessons = run(plc, camera, url, args.triggers, rng)
                results = summary(trials, camera.sent, plc.read_input_registers(8, count=4).registers)
            finally:
                station.terminate()
    results |= {"lessons": lessons, "outages": len(range(150, args.triggers, 200)), "fps": args.fps, "size": args.size}
    results |= {"model_ms": model, "allowed_ms": 1000 / args.fps + model + MARGIN_MS}
    print(json.dumps(results, indent=1))
    write_results(args.out, results)


if __name__ == "__main__":
    main()
