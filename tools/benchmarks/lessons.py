"""Measure `edge-secl serve --teach`: how soon a lesson is served, what is lost under load, and the memory.

It starts on an empty store, with the pictures of `edge-secl samples`. Each kind of task gets lessons while the service
is idle, as the page gives them. Then a task of classes gets more under four clients, while a `learn` runs in another
process. Last, the service is killed and started again.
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

from edge_secl.samples import write_samples
from tools.benchmarks.service import Client
from tools.measure import EDGE_SECL, high_water_mib, write_results
from tools.servers import wait_until

TASK, FIRST_IMAGES, IDLE_LESSONS, GOOD_PARTS = "taught", 5, 10, 30
LOOKING_SECONDS = 3.0  # for which an operator looks at a task's first picture
Lesson = tuple[dict[str, Any], bytes]  # what is said of a picture, and its file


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


def give(service: Served, task: str, lessons: list[Lesson]) -> dict[str, Any]:
    """A lesson's time runs from its post until the service says that its version answers."""
    seconds, behind = [], 0
    for said, image in lessons:
        started = time.perf_counter()
        version = service.post("/teach", [image], task=task, force=True, **said)["version"]
        behind += service.http.get("/tasks").json()["version"] < version
        seconds.append(time.perf_counter() - started)
    service.note_child()
    times = {"first_seconds": seconds[0], "median_seconds": median(seconds), "longest_seconds": max(seconds)}
    return {"lessons": len(lessons), "not_yet_served": behind, **times}


def while_idle(service: Served, task: str, lessons: list[Lesson]) -> dict[str, Any]:
    """As on the page, the task is opened and a picture is answered before the first tap."""
    service.http.post("/tray/open", params={"task": task}).raise_for_status()
    service.post("/predict", [lessons[0][1]], task=task)
    time.sleep(LOOKING_SECONDS)
    before = service.cpu_seconds()
    return give(service, task, lessons) | {"cpu_seconds_each": (service.cpu_seconds() - before) / len(lessons)}


def learn_command(store: Path, folder: Path, *words: str) -> list[str]:
    return [*EDGE_SECL, "learn", "--task-dir", str(folder), "--store", str(store), *words]


def under_load(service: Served, lessons: list[Lesson], command: list[str]) -> dict[str, Any]:
    with load(service, 4, lessons[0][1]) as counts, ThreadPoolExecutor(1) as pool:
        learning = pool.submit(subprocess.run, command, capture_output=True)
        results = give(service, TASK, lessons)
    return results | counts | {"exit_code_of_learn": learning.result().returncode}


def learn_defects(service: Served, parts: list[bytes]) -> None:
    job = service.post("/learn", parts, task="flanges")
    while job["running"]:
        service.note_child()
        time.sleep(0.2)
        job = service.http.get("/teach").json()["learning"]
    if job["error"]:
        raise SystemExit(job["error"])


def state(service: Served, lessons: list[Lesson]) -> tuple[Any, ...]:
    answers = [service.post("/predict", [image], task=TASK)["probabilities"] for _, image in lessons]
    return service.http.get("/teach").json()["images"], answers


def photos(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.glob("*.jpg"))]


def mixed(classes: dict[str, list[bytes]], count: int) -> list[Lesson]:
    rows = zip_longest(*([({"label": label}, image) for image in images] for label, images in classes.items()))
    return list(islice((lesson for row in rows for lesson in row if lesson), count))


def corrections(service: Served, trays: list[bytes]) -> list[Lesson]:
    """Each picture with the boxes that the task proposes, less one."""
    found = [service.post("/predict", [image], task="trays")["objects"][1:] for image in trays]
    boxes = [["{label}={x},{y},{width},{height}".format(**box) for box in each] for each in found]
    return [({"box": own} if own else {"empty": True}, image) for own, image in zip(boxes, trays, strict=True)]


def benchmark(samples: Path, store: Path, count: int) -> dict[str, Any]:
    classes = {folder.name: photos(folder) for folder in sorted((samples / "fasteners" / "train").iterdir())}
    lessons = mixed({label: images[FIRST_IMAGES:] for label, images in classes.items()}, IDLE_LESSONS + count)
    flanges, trays = samples / "flanges", samples / "trays"
    flawed = {"good": photos(flanges / "test" / "good"), "defect": photos(flanges / "test" / "scratched")}
    with served(store) as service:
        for label, images in classes.items():
            service.post("/teach", images[:FIRST_IMAGES], task=TASK, label=label, new=True)
        results = {"classes": while_idle(service, TASK, lessons[:IDLE_LESSONS])}
        learn_defects(service, photos(flanges / "train" / "good")[:GOOD_PARTS])
        results["defects"] = while_idle(service, "flanges", mixed(flawed, IDLE_LESSONS))
        subprocess.run(learn_command(store, trays, "--epochs", "4"), capture_output=True, check=True)
        wait_until(lambda: len(service.http.get("/tasks").json()["tasks"]) == 3)
        pictures = [path.read_bytes() for path in sorted(trays.rglob("*.jpg"))[:IDLE_LESSONS]]
        results["objects"] = while_idle(service, "trays", corrections(service, pictures))
        other = learn_command(store, samples / "fasteners", "--head", "gaussian")
        results["loaded"] = under_load(service, lessons[IDLE_LESSONS:], other)
        results["memory"] = {"service_mib": high_water_mib(service.process.pid), "teaching_mib": service.child_mib}
        before = state(service, lessons)
    with served(store) as service:
        after = state(service, lessons)
    results["restart"] = {
        "images_sent": FIRST_IMAGES * len(classes) + len(lessons),
        "images_kept": sum(after[0][TASK].values()),
        "same_answers": before == after,
    }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lessons", type=int, default=20, help="under load")
    parser.add_argument("--out", type=Path, help="write the results here, as JSON")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_samples(Path(scratch, "samples"))
        results = benchmark(Path(scratch, "samples"), Path(scratch, "store"), options.lessons)
    print(json.dumps(results, indent=1))
    if options.out:
        write_results(options.out, results)


if __name__ == "__main__":
    main()
