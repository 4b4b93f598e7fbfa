"""How fast this processor answers with each kind of task, beside OpenVINO if that is installed.

python -m tools.benchmarks.speed --work DIR [--learn STREAM]

It draws camera frames and learns a task of each kind from them, as `learn` would with no CUDA. These are kept in DIR.
Then all ways of answering take turns, and the best round of each counts.

With `--learn`, the table of `learning_speed.py` follows.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

from edge_secl.cli.output import print_table
from edge_secl.core.threads import cores
from edge_secl.data.images.pixels import load_pixels
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.graph import build_graph
from edge_secl.model.structure import Model
from edge_secl.samples import FASTENERS, belt, parts, trays
from edge_secl.settings import Settings
from edge_secl.store import Store
from edge_secl.trunks.catalog import reframed
from tools.benchmarks import limit
from tools.benchmarks.learning_speed import measure_learning, print_learning
from tools.measure import EDGE_SECL, machine, measure, task_folders, write_results

FRAME = (640, 480)
PICTURES, TRAYS = 16, 5  # of each class; the time of an answer hardly depends on them
TURN, LEAST_CALLS = 1.0, 3  # a turn lasts that many seconds, and at least that many answers
OURS, OURS_FP32, PEER_FP32, PEER_INT8 = "edge-secl", "edge-secl in fp32", "OpenVINO in fp32", "OpenVINO, int8 graph"
Result = dict[str, Any]


def draw_parts(draw: Callable[..., Image.Image], labels: Sequence[str], folder: Path) -> None:
    random = np.random.default_rng(0)
    for label in labels:
        (folder / label).mkdir(parents=True)
        for number in range(PICTURES):
            frame = belt.surface(*FRAME, random)
            belt.lay(frame, draw(label, 150, random), FRAME[0] // 2, FRAME[1] // 2)
            frame.save(folder / label / f"{number:03}.jpg", quality=92)


def draw_trays(folder: Path) -> None:
    for path in trays.write_trays(folder, TRAYS, 1, np.random.default_rng(0)).rglob("*.jpg"):
        with Image.open(path) as small:
            frame = small.resize(FRAME)
        frame.save(path, quality=92)


DRAWINGS: dict[str, Callable[[Path], None]] = {
    "classes": partial(draw_parts, parts.fastener, FASTENERS),
    "defect": partial(draw_parts, parts.flange, ["good"]),
    "objects": draw_trays,
}


def learned(kind: str, work: Path) -> tuple[Path, Path]:
    """A store with a task of that kind, and one of its frames."""
    folder, store, unfinished = work / "frames" / kind, work / kind, work / "unfinished"
    if not store.exists():
        print(f"Learning a task of the kind {kind!r} ...", file=sys.stderr)
        for path in (folder, unfinished):
            shutil.rmtree(path, ignore_errors=True)
        DRAWINGS[kind](folder)
        options = "--task-dir", folder, "--store", unfinished, "--kind", kind, "--precision", "int8"
        measure([*EDGE_SECL, "learn", *options], 0.5)
        unfinished.rename(store)
    return store, min(folder.rglob("*.jpg"))


def in_fp32(model: Model) -> Model:
    """The same task on the fp32 trunk. It does the work of one learned with `--precision fp32`."""
    return model.with_trunk(int8=None, network=reframed(model, model.view.framing.size, Settings()).trunk.network)


def as_file(model: Model) -> bytes:
    graph = build_graph(model)
    return b"".join(graph.chunks(["image"], graph.outputs))


def in_openvino(file: bytes, pixels: np.ndarray) -> Callable[[], object]:
    """On one core, with the batch fixed at one picture. What is not int8 stays fp32: it would choose bf16 or fp16."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or the import is reported to Intel
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    model.reshape([1, *pixels.shape])
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    return partial(core.compile_model(model, "CPU", options).create_infer_request().infer, [pixels[None]])


def seconds_a_call(work: Callable[[], object]) -> float:
    """The median of one turn."""
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < TURN:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def parts_a_second(predictor: Predictor, frame: bytes, count: int) -> float:
    """From JPEG to answer, with a picture on each core."""
    started = time.perf_counter()
    return sum(1 for _ in predictor.predict_each([frame] * count)) / (time.perf_counter() - started)


def measure_answering(store: Path, frame: Path, rounds: int, peer: bool) -> Result:
    (model,), plain = Store(store).contents().models, store.with_suffix(".fp32.onnx")
    int8, fp32, pixels = as_file(model), as_file(in_fp32(model)), load_pixels(frame, model.view.framing)
    plain.write_bytes(fp32)
    predictor = Predictor(store, threads=1)
    ways: dict[str, tuple[bytes, Callable[[], object]]] = {
        OURS: (int8, partial(predictor.predict, pixels)),
        OURS_FP32: (fp32, partial(Predictor(plain, threads=1).predict, pixels)),
    }
    if peer:
        ways |= {name: (file, in_openvino(file, pixels)) for name, file in ((PEER_FP32, fp32), (PEER_INT8, int8))}
    for _, work in ways.values():
        work()
    turns, flows = [], []
    for _ in range(rounds):
        turns.append({name: seconds_a_call(work) for name, (_, work) in ways.items()})
        count = cores() * max(LEAST_CALLS, round(TURN / turns[-1][OURS]))
        flows.append(parts_a_second(predictor, frame.read_bytes(), count))
    return {
        "input": str(model.view.framing.size),
        "parts_a_second": max(flows),
        "ms": {name: 1000 * min(turn[name] for turn in turns) for name in ways},
        "multiplications": {name: limit.multiplications(file) for name, (file, _) in ways.items()},
    }


def print_answering(kinds: dict[str, Result]) -> None:
    results = list(kinds.values())
    rows = [["Input size", *(x["input"] for x in results)]]
    for way in results[0]["ms"]:
        rows.append([way, *(f"{x['ms'][way]:.1f} ms ({x['share_of_limit'][way]:.0%})" for x in results)])
    if PEER_FP32 in results[0]["ms"]:
        rows.append([f"Times as fast as {PEER_FP32}", *(f"{x['ms'][PEER_FP32] / x['ms'][OURS]:.2f}" for x in results)])
    rows.append([f"Parts a second, on {cores()} cores", *(f"{x['parts_a_second']:.1f}" for x in results)])
    print_table(("One picture on one core (share of the limit)", *kinds), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", action="append", choices=DRAWINGS, help="a kind to time; it may be repeated")
    parser.add_argument("--learn", type=Path, metavar="STREAM", help="also time learning, on this folder of tasks")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, peer = parser.parse_args(), find_spec("openvino") is not None
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more.")
    if args.learn:
        task_folders(args.learn)  # refuses a wrong folder now, and not after minutes
    tasks, kinds, found = {kind: learned(kind, args.work) for kind in args.only or DRAWINGS}, {}, [limit.rates()]
    for kind, (store, frame) in tasks.items():
        kinds[kind] = measure_answering(store, frame, args.rounds, peer)
        found.append(limit.rates())
    rates = {name: max(each[name] for each in found) for name in found[0]}
    for result in kinds.values():
        least = {way: 1000 * limit.least_seconds(counts, rates) for way, counts in result["multiplications"].items()}
        result["share_of_limit"] = {way: least[way] / ms for way, ms in result["ms"].items()}
    billions = " and ".join(f"{rate / 1e9:.0f} billion in {name}" for name, rate in rates.items())
    print(f"{machine()['processor']}. The limit of a core, in multiplications a second, is {billions}.")
    print_answering(kinds)
    if not peer:
        print("To compare with OpenVINO: pip install --no-deps openvino")
    versions = {"onnxruntime": onnxruntime.__version__, "openvino": version("openvino") if peer else None}
    results: Result = versions | {"multiplications_a_second": rates, "answering": kinds}
    if args.learn:
        results["learning"] = rows = measure_learning(args.learn, args.work, args.rounds)
        print()
        print_learning(rows)
    write_results(args.out, results)


if __name__ == "__main__":
    main()
