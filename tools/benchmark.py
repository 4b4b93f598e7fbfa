"""Learn a stream of tasks with `edge-secl learn`, beside fine-tuning one whole ResNet-18 a task.

Prints the accuracy matrix, average accuracy, forgetting, wall time and peak memory. Each `learn` is a process of its
own, timed and measured from outside. Options that are not listed here go to `learn`.
"""

import argparse
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_secl.cli.output import print_table
from edge_secl.core.threads import cores, in_parallel
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import list_task
from edge_secl.kinds.graph import build_graph
from edge_secl.model.session import Session
from edge_secl.model.structure import Model
from edge_secl.store import Store

if TYPE_CHECKING or __package__:
    from tools.measure import EDGE_SECL, average_accuracy, forgetting, measure, task_folders, write_results
else:  # run as a script, which sees its own folder and not the checkout
    from measure import EDGE_SECL, average_accuracy, forgetting, measure, task_folders, write_results


NO_BF16 = ("env", "ATEN_CPU_CAPABILITY=avx2")  # torch then trains in fp32
PLAIN, FAIR = "fine-tuning", "fair fine-tuning"


def run_stream(folders: list[Path], options: list[str], store: Store, prefix: Sequence[str] = ()) -> dict[str, Any]:
    """After each task, it and all the earlier ones are tested."""
    tasks, matrix, unchanged, size = [], [], True, 0
    first_answers: dict[Path, list[dict[str, float]]] = {}
    for count, folder in enumerate(folders, 1):
        places = ("--task-dir", folder.absolute(), "--store", store.path.absolute())
        run = measure([*prefix, *EDGE_SECL, "learn", *places, "--json", *options], 0.02)
        learned = json.loads(run.output)
        kept = ("task", "head", "filters", "expanded", "validation_accuracy")
        tasks.append(
            {key: learned[key] for key in kept}
            | {"seconds": run.seconds, "peak_mib": run.peak_mib, "own_peak_mib": learned["peak_mib"]}
            | {"planned_mib": learned["plan"]["peak_mib"], "added_mb": (store.size() - size) / 1e6}
        )
        size = store.size()
        print(f"  {folder.name}: {run.seconds:.1f} s, {run.peak_mib:.0f} MiB", file=sys.stderr)
        row = []
        for earlier in folders[:count]:
            accuracy, answers = test(store, earlier)
            unchanged &= first_answers.setdefault(earlier, answers) == answers
            row.append(accuracy)
        matrix.append(row)
    return summary(tasks, matrix) | {"probabilities_unchanged": unchanged}


def test(store: Store, folder: Path) -> tuple[float, list[dict[str, float]]]:
    from edge_secl import Prediction, Predictor

    samples = [sample for sample in list_task(folder).samples if sample.split == "test"]
    if not samples:
        raise SystemExit(f"{folder} has no test split to measure on.")
    results = Predictor(store.path, threads=1).predict_each([sample.source for sample in samples], folder.name)
    pairs = [(s, answer) for s, (_, answer) in zip(samples, results, strict=True) if isinstance(answer, Prediction)]
    return sum(s.label == answer.label for s, answer in pairs) / len(samples), [a.probabilities for _, a in pairs]


def run_baseline(folders: list[Path], options: list[str], prefix: Sequence[str] = ()) -> dict[str, Any]:
    tasks, accuracies = [], []
    for folder in folders:
        run = measure([*prefix, sys.executable, Path(__file__).with_name("finetune.py"), folder, *options], 0.1)
        found = json.loads(run.output)
        tasks.append({"task": folder.name, "seconds": run.seconds - found["test_seconds"], "peak_mib": run.peak_mib})
        accuracies.append(found["accuracy"])
        print(f"  {folder.name}: {run.seconds:.1f} s, {run.peak_mib:.0f} MiB", file=sys.stderr)
    return summary(tasks, [accuracies[: i + 1] for i in range(len(folders))])  # a copy a task forgets nothing


def summary(tasks: list[dict[str, Any]], matrix: list[list[float]]) -> dict[str, Any]:
    return {
        "average_accuracy": average_accuracy(matrix),
        "forgetting": forgetting(matrix),
        "seconds": sum(task["seconds"] for task in tasks),
        "peak_mib": max(task["peak_mib"] for task in tasks),
        "accuracy_matrix": matrix,
        "tasks": tasks,
    }


def floor_seconds(folders: list[Path], model: Model) -> float:
    """One decode and one pass of the store's trunk for each training image, on all cores, with all else loaded."""
    graph = build_graph(model)
    session = Session(graph.cut(["image"], graph.metadata["cuts"][:-1] or graph.metadata["cuts"]))
    sources = [s.source for folder in folders for s in list_task(folder).samples if s.split != "test"]
    started = time.perf_counter()
    for _ in in_parallel(
        lambda source: session({"image": load_pixels(source, model.view.framing)[None]}), sources, cores()
    ):
        pass
    return time.perf_counter() - started


def report(runs: dict[str, dict[str, Any]], names: list[str]) -> None:
    first = next(iter(runs.values()))
    rows = zip(names[::-1], first["accuracy_matrix"][::-1], strict=False)
    print_table(("After", *names), [(name, *(f"{100 * a:.1f}" for a in row)) for name, row in rows][::-1])
    print(f"\nEarlier tasks' probabilities unchanged: {first.get('probabilities_unchanged')}\n")

    def speed_up(name: str, rival: str) -> str:
        other = runs.get(f"{rival}, no bf16") if name.endswith("no bf16") else None
        other = other or runs.get(rival)
        return f"{other['seconds'] / runs[name]['seconds']:.1f}" if other else "-"

    print_table(
        (
            "Run",
            "Accuracy",
            "Forgetting",
            "Seconds",
            "× floor",
            "Speed-up",
            "… on fair",
            "Peak MiB",
            "Blocks",
            "Expansions",
        ),
        (
            (
                name,
                f"{100 * run['average_accuracy']:.1f}",
                f"{run['forgetting']:.3f}",
                f"{run['seconds']:.1f}",
                f"{run['seconds'] / run['floor_seconds']:.2f}" if "floor_seconds" in run else "-",
                speed_up(name, PLAIN),
                speed_up(name, FAIR),
                f"{run['peak_mib']:.0f}",
                sum(task.get("head") == "block" for task in run["tasks"]),
                sum(task.get("expanded", False) for task in run["tasks"]),
            )
            for name, run in runs.items()
        ),
    )


def shared_options(options: list[str]) -> list[str]:
    """Those of `learn`'s that fine-tuning can follow."""
    shared = argparse.ArgumentParser(allow_abbrev=False)
    for flag in ("--trunk", "--size", "--device"):
        shared.add_argument(flag)
    unfit = (None, "auto", "cnn", "cnn-small", "resnet50", "dinov2")
    return [
        f"--{key}={value}" for key, value in vars(shared.parse_known_args(options)[0]).items() if value not in unfit
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("stream", type=Path, help="a folder of task folders, each with a test split")
    parser.add_argument("--also", action="append", default=[], metavar="OPTIONS", help="a further run: --also='--flip'")
    parser.add_argument("--release", type=Path, metavar="CHECKOUT", help="also run the edge-secl in this checkout")
    parser.add_argument("--fair", metavar="OPTIONS", help="also run finetune.py --fair: --fair='--rate 3e-4'")
    parser.add_argument("--no-bf16", action="store_true", help="also run edge-secl and --fair in fp32")
    parser.add_argument("--no-baseline", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, options = parser.parse_known_args()
    folders, runs = task_folders(args.stream), {}
    ways: dict[str, tuple[Sequence[str], str]] = {"edge-secl": ((), "")} | {extra: ((), extra) for extra in args.also}
    if args.release:
        ways["release"] = ("env", f"--chdir={args.release}", f"PYTHONPATH={args.release.absolute()}"), ""
    if args.no_bf16:
        ways["edge-secl, no bf16"] = NO_BF16, ""
    for name, (prefix, extra) in ways.items():
        print(name, file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=".", prefix=".benchmark-") as scratch:  # /tmp may be RAM on a board
            store = Store(scratch)
            runs[name] = run_stream(folders, [*options, *shlex.split(extra)], store, prefix)
            runs[name]["floor_seconds"] = floor_seconds(folders, store.load())

    rivals: dict[str, tuple[Sequence[str], str]] = {} if args.no_baseline else {PLAIN: ((), "")}
    if args.fair is not None:
        rivals[FAIR] = (), f"--fair {args.fair}"
        if args.no_bf16:
            rivals[f"{FAIR}, no bf16"] = NO_BF16, f"--fair {args.fair}"
    for name, (prefix, extra) in rivals.items():
        print(name, file=sys.stderr)
        runs[name] = run_baseline(folders, [*shared_options(options), *shlex.split(extra)], prefix)
    report(runs, [folder.name for folder in folders])
    write_results(args.out, {"stream": args.stream.name, "fair_options": args.fair, "runs": runs})


if __name__ == "__main__":
    main()
