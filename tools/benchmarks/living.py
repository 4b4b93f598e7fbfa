"""Figures for life with a model: routing, unknown images, calibration and few images.

python -m tools.benchmarks.living routing STREAM     # no task given; each task left out in turn
python -m tools.benchmarks.living few STREAM         # accuracy against images a class
"""

import argparse
import tempfile
from collections.abc import Iterable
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

FEW = (5, 10, 20, 40)
Rows = dict[str, dict[str, float]]


def samples_of(folder: Path, split: str) -> list[Sample]:
    return [sample for sample in list_task(folder).samples if sample.split == split]


def linked(samples: Iterable[Sample], folder: Path) -> Path:
    for i, sample in enumerate(samples):
        (folder / sample.label).mkdir(parents=True, exist_ok=True)
        source = Path(str(sample.source))
        (folder / sample.label / f"{i}{source.suffix}").symlink_to(source.resolve())
    return folder


def test_outputs(predictor: Predictor, folder: Path) -> tuple[list[str], dict[str, np.ndarray]]:
    """Each test image's label, and every output of `model.onnx` for it."""
    samples, rest = samples_of(folder, "test"), predictor.first.session(*predictor.first.graph.outputs)
    rows = [
        rest(predictor.first.trunk({"image": load_pixels(sample.source, predictor.first.framing)[None]}))
        for sample in samples
    ]
    return [s.label for s in samples], {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def accuracies(store: Path, folder: Path) -> dict[str, float]:
    """Of every task in `store` on one folder's test images."""
    predictor = Predictor(store)
    truth, outputs = test_outputs(predictor, folder)
    return {
        task["name"]: float(np.mean(np.array(task["classes"])[outputs[task["output"]].argmax(1)] == np.array(truth)))
        for task in predictor.first.metadata["tasks"]
    }


def routing(folders: list[Path], scratch: Path) -> tuple[Rows, dict[str, float]]:
    """A task's outputs depend on no other task, so leaving one out is dropping its column."""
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
        without = np.where(np.arange(len(tasks)) == own, -np.inf, outputs["task_scores"]).argmax(1)
        confidences.append(confidence[each, routed])
        rights.append(right[each, routed])
        rows[folder.name] = {
            "with the task": right[:, own].mean(),
            "no task given": right[each, routed].mean(),
            "routed right": (routed == own).mean(),
            "unknown": outputs["unknown"].mean(),
            "unknown if left out": (outputs["novelty"][each, without] > 1).mean(),
        }
    return rows, {"calibration_error": calibration_error(np.concatenate(confidences), np.concatenate(rights))}


def few(folders: list[Path], scratch: Path) -> tuple[Rows, dict[str, float]]:
    rows, rng = {}, np.random.default_rng(0)
    for folder in folders:
        train, here = samples_of(folder, "train"), scratch / folder.name
        shuffled = [train[i] for i in rng.permutation(len(train))]
        for count in FEW:
            labels = sorted({sample.label for sample in train})
            chosen = [s for label in labels for s in [s for s in shuffled if s.label == label][:count]]
            subset = linked(chosen, here / str(count))
            edge_secl.learn(subset, here / "store", name=f"{count}", tau=0)
            edge_secl.learn(subset, here / "store", name=f"{count} Gaussian", head="gaussian")
        rows[folder.name] = accuracies(here / "store", folder)
    return rows, {}


def main() -> None:
    experiments = {"routing": routing, "few": few}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rows, overall = experiments[args.experiment](task_folders(args.stream), Path(scratch))
    columns = list(next(iter(rows.values())))
    rows["mean"] = {column: mean(float(row[column]) for row in rows.values()) for column in columns}
    print_table(("Task", *columns), ((name, *(f"{100 * v:.1f}" for v in row.values())) for name, row in rows.items()))
    for name, value in overall.items():
        print(f"{name}: {value:.3f}")
    results: dict[str, Any] = {"stream": args.stream.name, "experiment": args.experiment, "tasks": rows, **overall}
    write_results(args.out, results)


if __name__ == "__main__":
    main()
