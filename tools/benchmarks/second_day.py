"""Figures for tasks of classes on the second day: `unknown` after drift, accuracy, time, and very few pictures.

python -m tools.benchmarks.second_day TASK_DIR... --work DIR [--baseline CHECKOUT] [--only NAME]...

A folder in MVTec's layout becomes the classes good and bad, with half of its bad pictures to learn from. CHECKOUT is
the source of the release to compare with. DIR keeps each figure as it is found, so a run that was stopped goes on.
"""

import argparse
import json
import os
import resource
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean

import numpy as np
from PIL import Image

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.kinds.metrics import calibration_error
from edge_secl.store import Store
from tools.benchmarks.few_pictures import Drawing
from tools.measure import EDGE_SECL, write_results

GAINS, SHIFT, TURN = (0.93, 0.90, 0.87), 0.03, 2
STRANGERS = 12  # test pictures of each other task
Row = dict[str, float]


def drifted(path: Path, times: int = 1) -> Image.Image:
    """At the picture's own size, with its mirror image beyond its edges. No code is shared with the nudges."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    height, width = pixels.shape[:2]
    margin = times * max(height, width) // 8
    padded = Image.fromarray(np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    moved = padded.rotate(
        times * TURN, Image.Resampling.BILINEAR, translate=(times * SHIFT * width, times * SHIFT * height)
    )
    seen = np.asarray(moved)[margin:-margin, margin:-margin]
    return Image.fromarray((seen * (1 - times * (1 - np.array(GAINS)))).round().astype(np.uint8))


def as_classes(folder: Path, work: Path) -> Path:
    if [path.name for path in (folder / "train").iterdir()] != ["good"]:
        return folder
    bad = sorted(path for path in folder.glob("test/*/*") if path.parent.name != "good")
    sides = {"train/bad": bad[::2], "test/bad": bad[1::2]}
    sides |= {side: sorted((folder / side).iterdir()) for side in ("train/good", "test/good")}
    for side, paths in sides.items():
        (target := work / "sets" / folder.name / side).mkdir(parents=True, exist_ok=True)
        for path in paths:
            if not (link := target / f"{path.parent.name}-{path.name}").exists():
                link.symlink_to(path.resolve())
    return work / "sets" / folder.name


def learned(folder: Path, store: Path, source: Path) -> Row:
    """By the code in `source`. The seconds are the processor's, over all processes."""
    store.parent.mkdir(exist_ok=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [*EDGE_SECL, "learn", "--task-dir", str(folder), "--store", str(store), "--json"]
    environment = os.environ | {"PYTHONPATH": str(source)}
    done = subprocess.run(command, cwd=source, env=environment, check=True, stdout=subprocess.PIPE, text=True)
    after, said = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return {"seconds": seconds, "said accuracy": said["validation_accuracy"]} | (
        {"said unknown": said["unknown_rate"]} if "unknown_rate" in said else {}
    )


def answered(folder: Path, store: Path, seen: Callable[[Path], Path | Image.Image] = Path) -> Row:
    predictor, paths = edge_secl.Predictor(store, threads=1), sorted(folder.glob("test/*/*"))
    answers = [predictor.predict(seen(path), folder.name) for path in paths]
    right = np.array([x.label == path.parent.name for x, path in zip(answers, paths, strict=True)])
    return {
        "pictures": len(paths),
        "accuracy": right.mean(),
        "unknown": mean(bool(x.unknown) for x in answers),
        "calibration error": calibration_error(np.array([x.confidence for x in answers]), right),
    }


def strangers(folder: Path, folders: list[Path], work: Path) -> Row:
    """In a store that holds all the tasks."""
    store = Store(work / "all")
    for other in folders:
        if not store.exists() or other.name not in store.contents().order:
            edge_secl.merge(work / "stores" / other.name, other.name, store.path)
    others = [sorted(other.glob("test/*/*")) for other in folders if other != folder]
    chosen = [paths[(2 * i + 1) * len(paths) // (2 * STRANGERS)] for paths in others for i in range(STRANGERS)]
    predictor = edge_secl.Predictor(store.path, threads=1)
    answers = [predictor.predict(path, folder.name) for path in chosen]
    return {
        "unknown": mean(bool(x.unknown) for x in answers),
        "or of another task": mean(bool(x.unknown or x.other_task) for x in answers),
    }


def kept(path: Path, folders: Iterable[Path], measure: Callable[[Path], Row]) -> dict[str, Row]:
    def found() -> dict[str, Row]:
        return json.loads(path.read_text()) if path.exists() else {}

    rows = {}
    for folder in folders:
        rows[folder.name] = found().get(folder.name) or measure(folder)
        path.write_text(json.dumps(found() | rows))
    return rows | {"mean": {key: mean(row[key] for row in rows.values()) for key in next(iter(rows.values()))}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--only", action="append", help="Such as `learn`, `baseline_answers` or `few_5`.")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    work, here = options.work.resolve(), Path(edge_secl.__file__).parents[1]
    work.mkdir(parents=True, exist_ok=True)
    folders = [as_classes(folder.resolve(), work) for folder in options.folders]

    def drawn(folder: Path, each: int) -> Row:
        return Drawing(folder, Store(work / "stores" / folders[0].name).load(folders[0].name), work).figures(each)

    measures: dict[str, Callable[[Path], Row]] = {
        "learn": lambda folder: learned(folder, work / "stores" / folder.name, here),
        "answers": lambda folder: answered(folder, work / "stores" / folder.name),
        "drifted": lambda folder: answered(folder, work / "stores" / folder.name, drifted),
        "strangers": lambda folder: strangers(folder, folders, work),
        "few_5": lambda folder: drawn(folder, 5),
        "few_10": lambda folder: drawn(folder, 10),
    }
    if options.baseline:
        measures["baseline_learn"] = lambda x: learned(x, work / "baselines" / x.name, options.baseline.resolve())
        measures["baseline_answers"] = lambda x: answered(x, work / "baselines" / x.name)
    results = {}
    for name in options.only or measures:
        rows = results[name] = kept(work / f"{name}.json", folders, measures[name])
        print_table((name, *rows["mean"]), ((task, *(f"{x:.3f}" for x in row.values())) for task, row in rows.items()))
    if options.out:
        write_results(options.out, results)


if __name__ == "__main__":
    main()
