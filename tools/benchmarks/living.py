"""How often a picture goes to its own task when no task is given.

python -m tools.benchmarks.living STREAM
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import torch  # noqa: F401  once it is loaded, `learn` trains in this process

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import Sample, list_task
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.metrics import calibration_error
from tools.measure import task_folders, write_results

Rows = dict[str, dict[str, float]]


def samples_of(folder: Path, split: str) -> list[Sample]:
    return [sample for sample in list_task(folder).samples if sample.split == split]


def test_outputs(predictor: Predictor, folder: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """Each test image's label, and every output of `model.onnx` for it."""
    samples, rest = samples_of(folder, "test"), predictor.first.session(*predictor.first.graph.outputs)
    rows = [
        rest(predictor.first.trunk({"image": load_pixels(sample.source, predictor.first.framing)[None]}))
        for sample in samples
    ]
    return [s.label for s in samples], {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def routing(folders: list[Path], scratch: Path) -> tuple[Rows, dict[str, float]]:
    for folder in folders:
        edge_secl.learn(folder, scratch)
    predictor, rows, confidences, rights = Predictor(scratch), {}, [], []
    for own, folder in enumerate(folders):
        truth, outputs = test_outputs(predictor, folder)
        tasks, each = predictor.first.metadata["tasks"], np.arange(len(truth))
        logits = [outputs[task["output"]] for task in tasks]
        right = np.stack(
            [np.array(t["classes"])[x.argmax(1)] == np.array(truth) for t, x in zip(tasks, logits, strict=True)], 1
        )
        confidence = np.stack([1 / np.exp(x - x.max(1, keepdims=True)).sum(1) for x in logits], 1)
        routed = outputs["task_scores"].argmax(1)
        confidences.append(confidence[each, routed])
        rights.append(right[each, routed])
        rows[folder.name] = {
            "with the task": right[:, own].mean(),
            "no task given": right[each, routed].mean(),
            "routed right": (routed == own).mean(),
        }
    return rows, {"calibration_error": calibration_error(np.concatenate(confidences), np.concatenate(rights))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows, overall = routing(task_folders(args.stream), Path(scratch))
    columns = list(next(iter(rows.values())))
    rows["mean"] = {column: mean(float(row[column]) for row in rows.values()) for column in columns}
    print_table(("Task", *columns), ((name, *(f"{100 * v:.1f}" for v in row.values())) for name, row in rows.items()))
    for name, value in overall.items():
        print(f"{name}: {value:.3f}")
    results: dict[str, Any] = {"stream": args.stream.name, "tasks": rows, **overall}
    write_results(args.out, results)


if __name__ == "__main__":
    main()
