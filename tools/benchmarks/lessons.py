"""Measure `edge-secl serve --teach`: how soon a lesson is served, what is lost under load, and the memory.

It starts on an empty store. Lessons come first with the service idle, then under four clients while a `learn` runs in
another process. A defect task is learned under one client. Last, the service is killed and started again.
"""

import argparse
import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice, zip_longest
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil

from edge_secl.device.memory import MIB
from tools.benchmarks.service import Client
from tools.measure import EDGE_SECL, high_water_mib, write_results

TASK, FIRST_IMAGES, IDLE_LESSONS, GOOD_PARTS = "taught", 5, 10, 30
Lesson = tuple[str, bytes]


class Served:
    def __init__(self, store: Path) -> None:
        command = [*EDGE_SECL, "serve", "--teach", "--store", str(store), "--port", "0", "--provider", "cpu", "--json"]
        self.process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        url = json.loads(self.process.stdout.readline())["url"]
        self.port, self.http = int(url.rpartition(":")[2]), httpx.Client(base_url=url, timeout=600, trust_env=False)
        self.child_mib = 0.0

    def post(self, path: str, images: list[bytes], **query: Any) -> Any:
        """As the page does, it comes back while the service says that it is busy."""
        while (response := self.http.post(path, params=query, files=[("file", x) for x in images])).status_code == 503:
            time.sleep(1)
        return response.raise_for_status().json()

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in (self.process, *self.process.children()))

    def note_child(self) -> None:
        for child in self.process.children():
            with suppress(OSError, IndexError):  # it has just ended
                self.child_mib = max(self.child_mib, high_water_mib(child.pid))


@contextmanager
def served(store: Path) -> Iterator[Served]:
    """It ends by SIGKILL."""
    service = Served(store)
    try:
        yield service
    finally:
        service.process.kill()
        service.process.wait()


@contextmanager
def load(service: Served, count: int, image: bytes) -> Iterator[dict[str, int]]:
    """Clients that ask without a pause. The counts are filled in at the end."""
    clients, done = [Client(service.port, TASK) for _ in range(count)], threading.Event()
    counts: dict[str, int] = {}

    def ask(client: Client) -> None:
        while not done.is_set():
            client(image)

    with ThreadPoolExecutor(count) as pool:
        asking = [pool.submit(ask, client) for client in clients]
        try:
            yield counts
        finally:
            done.set()
    for finished in asking:
        finished.result()
    counts |= {"requests": sum(client.sent for client in clients), "failed": sum(client.failed for client in clients)}


def give(service: Served, lessons: list[Lesson]) -> dict[str, Any]:
    """A lesson's time runs from its post until an answer comes from its version."""
    seconds, behind = [], 0
    for label, image in lessons:
        started = time.perf_counter()
        version = service.post("/teach", [image], task=TASK, label=label)["version"]
        behind += service.post("/predict", [image], task=TASK)["version"] < version
        seconds.append(time.perf_counter() - started)
    service.note_child()
    times = {"shortest_seconds": min(seconds), "median_seconds": median(seconds), "longest_seconds": max(seconds)}
    return {"lessons": len(lessons), "not_yet_served": behind, **times, "load_average": psutil.getloadavg()[0]}


def while_idle(service: Served, lessons: list[Lesson]) -> dict[str, Any]:
    before = service.cpu_seconds()
    return give(service, lessons) | {"cpu_seconds_each": (service.cpu_seconds() - before) / len(lessons)}


def under_load(service: Served, lessons: list[Lesson], store: Path, other: Path) -> dict[str, Any]:
    command = [
        *EDGE_SECL,
        "learn",
        "--task-dir",
        str(other),
        "--name",
        "other",
        "--head",
        "gaussian",
        "--store",
        str(store),
    ]
    with load(service, 4, lessons[0][1]) as counts, ThreadPoolExecutor(1) as pool:
        learning = pool.submit(subprocess.run, command, capture_output=True)
        results = give(service, lessons)
    return results | counts | {"exit_code_of_learn": learning.result().returncode}


def learn_defects(service: Served, parts: list[bytes], image: bytes) -> dict[str, Any]:
    service.child_mib = 0.0
    with load(service, 1, image) as counts:
        job = service.post("/learn", parts, task="defects")
        while job["running"]:
            service.note_child()
            time.sleep(0.2)
            job = service.http.get("/teach").json()["learning"]
    if job["error"]:
        raise SystemExit(job["error"])
    service.post("/teach", parts[:1], task="defects", label="good")
    service.post("/predict", parts[:1], task="defects")
    service.note_child()
    memory = {"service_peak_mib": high_water_mib(service.process.pid), "teaching_peak_mib": service.child_mib}
    return {"good_parts": len(parts), "upload_mib": sum(map(len, parts)) / MIB, **counts, **memory}


def state(service: Served, lessons: list[Lesson]) -> tuple[Any, ...]:
    answers = [service.post("/predict", [image], task=TASK)["probabilities"] for _, image in lessons]
    return service.http.get("/teach").json()["images"], answers


def benchmark(classes: dict[str, list[bytes]], other: Path, parts: list[bytes], count: int) -> dict[str, Any]:
    rest = zip_longest(*([(label, image) for image in images[FIRST_IMAGES:]] for label, images in classes.items()))
    lessons = list(islice((lesson for row in rest for lesson in row if lesson), IDLE_LESSONS + count))
    with tempfile.TemporaryDirectory() as scratch:
        store = Path(scratch, "store")
        with served(store) as service:
            for label, images in classes.items():
                service.post("/teach", images[:FIRST_IMAGES], task=TASK, label=label, new=True)
            results = {"idle": while_idle(service, lessons[:IDLE_LESSONS])}
            results["loaded"] = under_load(service, lessons[IDLE_LESSONS:], store, other)
            results["loaded"] |= {
                "service_peak_mib": high_water_mib(service.process.pid),
                "teaching_peak_mib": service.child_mib,
            }
            results["defects"] = learn_defects(service, parts, lessons[0][1])
            before = state(service, lessons)
        with served(store) as service:
            after = state(service, lessons)
    results["restart"] = {
        "images_sent": FIRST_IMAGES * len(classes) + len(lessons),
        "images_kept": sum(after[0][TASK].values()),
        "tasks": list(after[0]),
        "same_answers": before == after,
    }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=Path, required=True, help="a folder with a folder of JPEGs for each class")
    parser.add_argument("--other", type=Path, required=True, help="a task folder, for the `learn` at the same time")
    parser.add_argument("--good", type=Path, required=True, help="a folder of good parts")
    parser.add_argument("--lessons", type=int, default=50)
    parser.add_argument("--out", type=Path, help="write the results here, as JSON")
    options = parser.parse_args()
    folders = sorted(path for path in options.classes.iterdir() if path.is_dir())
    classes = {folder.name: [path.read_bytes() for path in sorted(folder.glob("*.jpg"))] for folder in folders}
    parts = [path.read_bytes() for path in sorted(options.good.iterdir())[:GOOD_PARTS]]
    results = benchmark(classes, options.other, parts, options.lessons)
    print(json.dumps(results, indent=1))
    if options.out:
        write_results(options.out, results)


if __name__ == "__main__":
    main()
