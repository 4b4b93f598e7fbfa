"""Measure `edge-secl serve` beside bare onnxruntime loops over the same task's graph and the same decoding.

The loops and the service take turns, round after round, so that both meet the same load on the machine. Then a copy of
the store is rolled back and forth under four clients. The store itself is not changed.
"""

import argparse
import http.client
import json
import shutil
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import quote

import onnxruntime
import psutil

import edge_secl
from edge_secl.api.exporting import export
from edge_secl.cli.output import print_table
from edge_secl.core.threads import cores
from edge_secl.data.images.pixels import load_pixels
from edge_secl.inference.providers import batch_gain
from edge_secl.model.session import CPU
from edge_secl.store import Store
from tools.measure import EDGE_SECL, high_water_mib, tree_mib, write_results

CLIENTS, ROUNDS = 4, 10
Ask = Callable[[bytes], object]


class Client:
    """One kept-alive connection. It notes when it first saw each version."""

    def __init__(self, port: int, task: str) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        self._path = f"/predict?task={quote(task)}"
        self.sent = self.failed = 0
        self.first_seen: dict[int, float] = {}

    def __call__(self, image: bytes) -> None:
        self.sent += 1
        try:
            self._connection.request("POST", self._path, image)
            self.first_seen.setdefault(json.load(self._connection.getresponse())["version"], time.time())
        except (OSError, http.client.HTTPException, ValueError, KeyError):  # a refusal has no version
            self.failed += 1
            self._connection.close()


@contextmanager
def service(store: Path, stderr: Any = subprocess.DEVNULL, **options: Any) -> Iterator[tuple[psutil.Popen, int]]:
    command = [*EDGE_SECL, "serve", "--store", str(store), "--port", "0", "--provider", "cpu", "--json"]
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=stderr, **options)
    try:
        yield process, int(json.loads(process.stdout.readline())["url"].rpartition(":")[2])
    finally:
        process.terminate()
        process.wait()


def bare_loops(graph: Path, predictor: edge_secl.Predictor) -> dict[str, list[Ask]]:
    """No one setting is fastest on every machine, so the service is held against the best of three."""

    def loop(threads: int, spinning: bool) -> Ask:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spinning)))
        session = onnxruntime.InferenceSession(graph, options, providers=CPU)
        decode = partial(load_pixels, framing=predictor.first.framing)
        return lambda image: session.run(None, {"image": decode(image)[None]})

    return {
        "bare, all cores": [loop(cores(), True)],
        "bare, all cores, no spinning": [loop(cores(), False)],
        "bare, a loop a core": [loop(1, False)] * cores(),
    }


def run_round(askers: list[Ask], images: list[bytes], count: int, worker: psutil.Process) -> dict[str, float]:
    """`count` images, shared among `askers` that run side by side."""

    def loop(first: int) -> list[float]:
        latencies = []
        for i in range(first, count, len(askers)):
            started = time.perf_counter()
            askers[first](images[i % len(images)])
            latencies.append(time.perf_counter() - started)
        return latencies

    time.sleep(0.1)  # the last contender's threads may still be spinning
    cpu, started = sum(worker.cpu_times()[:2]), time.perf_counter()
    with ThreadPoolExecutor(len(askers)) as pool:
        latencies = [seconds for part in pool.map(loop, range(len(askers))) for seconds in part]
    return {
        "images_a_second": count / (time.perf_counter() - started),
        "median_ms": 1000 * median(latencies),
        "cpu_ms": 1000 * (sum(worker.cpu_times()[:2]) - cpu) / count,
    }


def compare(
    bare: dict[str, list[Ask]], clients: list[Client], images: list[bytes], requests: int, server: psutil.Process
) -> dict[str, Any]:
    few = requests // ROUNDS // 10
    contenders = {name: (askers, few, psutil.Process()) for name, askers in bare.items()}
    contenders["service, 1 client"] = ([clients[0]], few, server)
    contenders["service, 4 clients"] = ([*clients], requests // ROUNDS - few, server)
    rounds, resident = defaultdict(list), []
    for _ in range(ROUNDS):
        for name, (askers, count, worker) in contenders.items():
            rounds[name].append(run_round(askers, images, count, worker))
        resident.append(tree_mib(server.pid))
    speed = {name: {key: median(r[key] for r in runs) for key in runs[0]} for name, runs in rounds.items()}
    fastest = max(speed[name]["images_a_second"] for name in bare)
    quickest = min(speed[name]["median_ms"] for name in bare)
    return {
        "speed": speed,
        "throughput_share": speed["service, 4 clients"]["images_a_second"] / fastest,
        # Holds better than the share above on a busy machine, but leaves out the clients' work.
        "cpu_share": min(speed[name]["cpu_ms"] for name in bare) / speed["service, 4 clients"]["cpu_ms"],
        "added_latency_ms": speed["service, 1 client"]["median_ms"] - quickest,
        "requests": sum(client.sent for client in clients),
        "failed": sum(client.failed for client in clients),
        "mib_by_round": resident,
    }


def reload_under_load(store: Store, clients: list[Client], images: list[bytes], count: int) -> dict[str, Any]:
    """Each rollback undoes the one before, so the last task leaves and returns. Delay runs from the commit."""
    done, delays = threading.Event(), []

    def load(client: Client) -> None:
        while not done.is_set():
            client(images[client.sent % len(images)])

    with ThreadPoolExecutor(len(clients)) as pool:
        loads = [pool.submit(load, client) for client in clients]
        try:
            for _ in range(count):
                version = edge_secl.rollback(store.versions()[-2].contents.version, store.path)["version"]
                committed = store.manifest_path.stat().st_ctime
                while not (seen := [c.first_seen[version] for c in clients if version in c.first_seen]):
                    if time.time() > committed + 30:
                        raise SystemExit(f"Version {version} was not served within 30 s.")
                    time.sleep(0.02)
                delays.append(min(seen) - committed)
        finally:
            done.set()
        for finished in loads:
            finished.result()
    return {
        "count": count,
        "requests": sum(client.sent for client in clients),
        "failed": sum(client.failed for client in clients),
        "median_seconds": median(delays),
        "longest_seconds": max(delays),
    }


def benchmark(source: Path, task: str, images: list[bytes], requests: int, reloads: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        store, graph = Store(shutil.copytree(source, Path(scratch, "store"))), Path(scratch, "task.onnx")
        if not all(task in [t.name for t in version.contents.tasks] for version in store.versions()[-2:]):
            raise SystemExit(f"The store's last two versions must both have the task {task}. Give an earlier one.")
        export(store, task, graph, triton=False)
        predictor = edge_secl.Predictor(store.path, threads=1)
        gain = batch_gain(
            partial(predictor.first.run, outputs=[predictor.entries[task]["output"]]), predictor.first.framing.shape
        )
        bare = bare_loops(graph, predictor)
        with service(store.path) as (server, port):
            results = compare(bare, [Client(port, task) for _ in range(CLIENTS)], images, requests, server)
            results["reloads"] = reload_under_load(store, [Client(port, task) for _ in range(CLIENTS)], images, reloads)
            results |= {"mib_after_reloads": tree_mib(server.pid), "peak_mib": high_water_mib(server.pid)}
    model = {"tasks": len(predictor.tasks), "task": task, "onnxruntime": onnxruntime.__version__}
    return model | results | {"batch_gain": gain, "load_average": psutil.getloadavg()[1]}


def show(results: dict[str, Any]) -> None:
    print_table(
        ("", "Images a second", "Median ms", "CPU ms an image"),
        ((name, *(f"{value:.1f}" for value in row.values())) for name, row in results["speed"].items()),
    )
    mib, reloads = results["mib_by_round"], results["reloads"]
    print(f"""
Throughput  {results["throughput_share"]:.0%} of the best bare loop; by CPU time, {results["cpu_share"]:.0%}
Latency     {results["added_latency_ms"]:+.1f} ms on the best bare loop
Memory      {mib[0]:.1f} MiB after the first round, {mib[-1]:.1f} after {results["requests"]} requests \
({results["failed"]} failed), {results["mib_after_reloads"]:.1f} after the reloads, peak {results["peak_mib"]:.1f}
Reloads     {reloads["count"]}, with {reloads["failed"]} of {reloads["requests"]} requests failed; served after \
{reloads["median_seconds"]:.2f} s, at most {reloads["longest_seconds"]:.2f} s
Batching    {results["batch_gain"]:.2f} times as fast an image""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, required=True, help="a store with at least two tasks")
    parser.add_argument("--task-dir", type=Path, required=True, help="a task of it, not the last; its JPEGs are sent")
    parser.add_argument("--requests", type=int, default=4000)
    parser.add_argument("--reloads", type=int, default=10)
    parser.add_argument("--out", type=Path, help="write the results here, as JSON")
    options = parser.parse_args()
    images = [path.read_bytes() for path in sorted(options.task_dir.rglob("*.jpg"))[:100]]
    if not Store(options.store).exists() or len(Store(options.store).versions()) < 2:
        parser.error("give a store that has learned two tasks or more, so that it can be rolled back")
    if not images or options.requests < 10 * ROUNDS or options.reloads < 1:
        parser.error(f"give a folder with .jpg files, at least {10 * ROUNDS} requests and one reload")
    results = benchmark(options.store, options.task_dir.name, images, options.requests, options.reloads)
    show(results)
    if options.out:
        write_results(options.out, results)


if __name__ == "__main__":
    main()
