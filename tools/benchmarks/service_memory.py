"""Hold `edge-secl serve` to its memory budget: under hostile and heavy requests, idle sockets, and a hundred tasks.

Each case starts a service of its own, with the default budget. A peak is the kernel's high-water mark. The hundred
tasks are copies of the store's first, each with its own block and its own Gaussian. The store itself is not changed.
"""

import argparse
import http.client
import io
import json
import resource
import shutil
import socket
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.model.structure import Model, Task
from edge_secl.store import Store
from edge_secl.store.versions import Verb
from tools.benchmarks.service import service
from tools.measure import high_water_mib, tree_mib, write_results

MIB = 2**20
INFER = "/v2/models/edge_secl/infer"
IDLE_SOCKETS, OPEN_FILES = 2000, 1024


def post(port: int, path: str, body: bytes) -> tuple[int, Any]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request("POST", path, body)
        response = connection.getresponse()
        return response.status, json.load(response)


def picture(width: int, height: int, kind: str, noisy: bool = False) -> bytes:
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3) if noisy else (2, 2, 3), np.uint8)
    Image.fromarray(pixels).resize((width, height), Image.Resampling.NEAREST).save(file := io.BytesIO(), kind)
    return file.getvalue()


def tensor(shape: tuple[int, ...], data: str, output: str) -> bytes:
    image = {"name": "image", "datatype": "UINT8", "shape": shape, "data": None}
    return json.dumps({"inputs": [image], "outputs": [{"name": output}]}).replace("null", data).encode()


def floods(model: Model) -> dict[str, Callable[[], list[tuple[str, bytes]]]]:
    """Each is a list of requests that are sent at once."""
    height, width, _ = shape = model.view.framing.shape
    output = model.tasks[0].output
    count = 28 * MIB // (height * width * len("[255, 255, 255], "))
    nested = json.dumps([[[255] * 3] * width] * height)
    return {
        "0.1 MiB of JSON, with one long text": lambda: [
            (INFER, tensor((1, *shape), json.dumps(["x" * 10_000, *[0] * 30_000]), output))
        ],
        "Two valid 28 MiB tensors in JSON": lambda: (
            [(INFER, tensor((count, *shape), f"[{', '.join([nested] * count)}]", output))] * 2
        ),
        "Sixteen 11 MiB uploads": lambda: [("/predict", picture(2400, 1600, "BMP", noisy=True))] * 16,
        "Four 54-megapixel PNGs, among eight 11 MiB uploads": lambda: (
            [("/predict", picture(9000, 6000, "PNG")), *[("/predict", picture(2400, 1600, "BMP", noisy=True))] * 2] * 4
        ),
    }


def flood(store: Path, requests: list[tuple[str, bytes]]) -> dict[str, Any]:
    with service(store) as (server, port), ThreadPoolExecutor(len(requests)) as pool:
        statuses = Counter(str(status) for status, _ in pool.map(lambda request: post(port, *request), requests))
        return {"statuses": dict(statuses), "held_mib": tree_mib(server.pid), "peak_mib": high_water_mib(server.pid)}


def idle_sockets(store: Path, image: bytes) -> dict[str, Any]:
    """The service may open fewer files than there are sockets."""

    def limit() -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)  # type: ignore[arg-type]
    with tempfile.TemporaryFile() as log, service(store, stderr=log, preexec_fn=limit) as (server, port):
        with ExitStack() as sockets:
            for _ in range(IDLE_SOCKETS):
                sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
            statuses = Counter(str(post(port, "/predict", image)[0]) for _ in range(10))
            held, peak = tree_mib(server.pid), high_water_mib(server.pid)
        log.seek(0)
        return {"statuses": dict(statuses), "held_mib": held, "peak_mib": peak, "log_lines": len(log.readlines())}


def with_copies(model: Model, count: int) -> Model:
    """With copies of its first task, up to `count` tasks."""
    task = model.tasks[0]
    block = model.layers_of(task.block) if task.block else ()
    own = {layer.name for layer in block}

    def copy(number: int) -> tuple[Task, list[Any]]:
        def named(source: str) -> str:
            return f"{source}-{number}" if source in own else source

        assert task.gaussian is not None
        layers = [
            replace(
                layer,
                name=named(layer.name),
                block=f"copy-{number}",
                links=tuple(replace(link, source=named(link.source)) for link in layer.links),
            )
            for layer in block
        ]
        heads = [
            replace(x, taps=tuple(replace(tap, source=named(tap.source)) for tap in x.taps))
            for x in task.parameters.heads
        ]
        gaussian = replace(task.gaussian, means=np.asarray(task.gaussian.means) * np.float32(1 + number / 100))
        names: dict[str, Any] = {"name": f"copy-{number}", "output": f"logits_copy_{number}", "importance": {}}
        return replace(
            task.with_parameters(heads=tuple(heads)), gaussian=gaussian, block=f"copy-{number}", **names
        ), layers

    copies = [copy(number) for number in range(len(model.tasks), count)]
    layers = (*model.layers, *(layer for _, added in copies for layer in added))
    return replace(model, layers=layers, tasks=(*model.tasks, *(task for task, _ in copies)))


def many_tasks(store: Store, image: bytes, count: int) -> dict[str, Any]:
    """Every task is asked by name, and then the model picks. Then a task leaves, and all is asked again."""

    def commit(tasks: int) -> int:
        with store.writing():
            return store.commit(store.contents().with_model(with_copies(first, tasks)), Verb.LEARN, "copies").version

    def ask_all() -> dict[str | None, Any]:
        names = [*edge_secl.Predictor(store.path).tasks, None]
        answers = {name: post(port, f"/predict?task={name or ''}", image) for name in names}
        statuses.update(str(status) for status, _ in answers.values())
        held.append(tree_mib(server.pid))
        return {name: answer["probabilities"] for name, (_, answer) in answers.items()}

    first, statuses = store.load(), Counter[str]()
    commit(count)
    with service(store.path) as (server, port):
        held = [tree_mib(server.pid)]
        before, version = ask_all(), commit(count - 1)
        while post(port, "/predict", image)[1]["version"] != version:
            time.sleep(0.5)
        same = all(before[name] == answer for name, answer in ask_all().items())
        return {"statuses": dict(statuses), "held_mib": max(held), "peak_mib": high_water_mib(server.pid), "same": same}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", type=Path, required=True, help="a store of one view, whose first task has a block")
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--out", type=Path, help="write the results here, as JSON")
    options, image = parser.parse_args(), picture(320, 240, "JPEG")
    with tempfile.TemporaryDirectory() as scratch:
        store = Store(shutil.copytree(options.store, Path(scratch, "store")))
        cases = {name: flood(store.path, requests()) for name, requests in floods(store.load()).items()}
        cases[f"{IDLE_SOCKETS} idle sockets"] = idle_sockets(store.path, image)
        cases[f"{options.tasks} tasks, and a reload"] = many_tasks(store, image, options.tasks)
    print_table(
        ("", "Statuses", "Held MiB", "Peak MiB"),
        ((name, str(x["statuses"]), f"{x['held_mib']:.0f}", f"{x['peak_mib']:.0f}") for name, x in cases.items()),
    )
    if options.out:
        write_results(options.out, {"cases": cases})


if __name__ == "__main__":
    main()
