"""The accuracy, time and memory of `learn` on a stream, and how they grow with ten times the pictures.

Each `learn` is a process of its own, measured from outside, and each round has another seed. A row has the mean
accuracy, the best time and the highest peak of its rounds. A run that was stopped goes on in the same --work.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from edge_secl.cli.output import print_table
from edge_secl.data.images import synthetic
from edge_secl.store import Store
from tools.benchmark import test
from tools.measure import EDGE_SECL, measure, task_folders, write_results

IMAGES, GROWTH = 3000, 10
DRAWN = "gears"
HEADS = ("auto", "gaussian")


def learn_stream(folders: Sequence[Path], store: Path, options: Sequence[object]) -> dict[str, Any]:
    """One round, in a new store. Tasks that have a test split are tested after the last is learned."""
    shutil.rmtree(store, ignore_errors=True)
    tasks: list[dict[str, Any]] = []
    for folder in folders:
        run = measure([*EDGE_SECL, "learn", "--task-dir", folder, "--store", store, "--json", *options], 0.05)
        images = sum(json.loads(run.output)["images"].values())
        tasks.append({"task": folder.name, "images": images, "seconds": run.seconds, "peak_mib": run.peak_mib})
    for folder, task in zip(folders, tasks, strict=True):
        if (folder / "test").is_dir():
            task["accuracy"] = test(Store(store), folder)[0]
    shutil.rmtree(store)
    accuracies = [task["accuracy"] for task in tasks if "accuracy" in task]
    return {
        "images": sum(task["images"] for task in tasks),
        "accuracy": mean(accuracies) if accuracies else None,
        "seconds": sum(task["seconds"] for task in tasks),
        "peak_mib": max(task["peak_mib"] for task in tasks),
        "tasks": tasks,
    }


def drawn_task(work: Path, images: int) -> Path:
    folder, unfinished = work / f"{DRAWN}-{images}", work / "drawing"
    if not folder.is_dir():
        shutil.rmtree(unfinished, ignore_errors=True)
        synthetic.write_task(unfinished, DRAWN, images // len(synthetic.TASKS[DRAWN])).rename(folder)
    return folder


def measure_learning(
    stream: Path,
    work: Path,
    rounds: int = 3,
    images: int = IMAGES,
    heads: Sequence[str] = HEADS,
    options: Sequence[object] = (),
) -> list[dict[str, Any]]:
    """A row for each of `heads` on the stream, then two for drawn pictures, unless `images` is 0."""
    work.mkdir(parents=True, exist_ok=True)
    kept, folders = work / "learning.json", task_folders(stream)
    done: dict[str, list[dict[str, Any]]] = json.loads(kept.read_text()) if kept.is_file() else {}
    ways = {stream.name + ("" if x == "auto" else f", --head {x}"): (folders, ["--head", x]) for x in heads}
    for count in (images, GROWTH * images) if images else ():
        ways[f"{count:,} drawn pictures"] = [drawn_task(work, count)], []
    for seed in range(rounds):
        for what, (tasks, head) in ways.items():
            if len(done.setdefault(what, [])) <= seed:
                print(f"Learning {what}, round {seed + 1} of {rounds} ...", file=sys.stderr)
                done[what].append(learn_stream(tasks, work / "learning", [*head, "--seed", seed, *options]))
                kept.write_text(json.dumps(done))
    return [_row(what, done[what]) for what in ways]


def _row(what: str, rounds: list[dict[str, Any]]) -> dict[str, Any]:
    accuracies = [x["accuracy"] for x in rounds if x["accuracy"] is not None]
    return {
        "what": what,
        "images": rounds[0]["images"],
        "accuracy": mean(accuracies) if accuracies else None,
        "seconds": min(x["seconds"] for x in rounds),
        "peak_mib": max(x["peak_mib"] for x in rounds),
        "rounds": rounds,
    }


def print_learning(rows: Sequence[dict[str, Any]]) -> None:
    def cells(row: dict[str, Any]) -> tuple[object, ...]:
        accuracy = "-" if row["accuracy"] is None else f"{100 * row['accuracy']:.1f}"
        return row["what"], len(row["rounds"]), accuracy, f"{row['seconds']:.1f}", f"{row['peak_mib']:.0f}"

    print_table(("Learning", "Rounds", "Accuracy", "Seconds", "Peak MiB"), map(cells, rows))
    if drawn := [row["seconds"] for row in rows if row["what"].endswith("drawn pictures")]:
        print(f"\n{GROWTH} times the pictures take {drawn[1] / drawn[0]:.1f} times as long.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Options that are not listed here go to `learn`.", allow_abbrev=False
    )
    parser.add_argument("stream", type=Path, help="a folder of task folders, each with a test split")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the stores and the drawn pictures")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--images", type=int, default=IMAGES, help="in the smaller drawn task; 0 leaves out both")
    parser.add_argument("--head", action="append", choices=HEADS, help="learn the stream only with this")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, options = parser.parse_known_args()
    rows = measure_learning(args.stream, args.work, args.rounds, args.images, args.head or HEADS, options)
    print_learning(rows)
    write_results(args.out, {"options": options, "rows": rows})


if __name__ == "__main__":
    main()
