"""Figures for teaching: corrections, many lessons, few images, added classes, merging, and what a lesson costs.

python -m tools.benchmarks.teaching STREAM... --work DIR [--only NAME]... [--validate]

DIR keeps the stores and features between runs. `--validate` leaves the test images alone, for choosing settings.
"""

import argparse
import json
import resource
import tempfile
from pathlib import Path
from statistics import mean, median

import numpy as np

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.model.structure import Task
from edge_secl.store import Store
from tools.benchmarks import classroom
from tools.benchmarks.classroom import Classroom
from tools.measure import EDGE_SECL, measure, task_folders, write_results

LESSONS, STRAYS, FEW, COPIES, ROUNDS = 200, (40, 120), 10, 3, 2
Row = dict[str, float]


def corrections(room: Classroom, _: list[Classroom]) -> Row:
    """Go through half of the test images, and teach each one that the task gets wrong when its turn comes."""
    task, taught, at_once = room.whole, [], []
    for image in room.test[::2, None]:
        if not room.right(task, image)[0]:
            task = room.teach(task, image)
            taught.append(image[0])
            at_once.append(room.right(task, image)[0])
    other = room.test[1::2]
    return {
        "lessons": len(taught),
        "right at once": np.mean(at_once or [1]),
        "right at the end": room.right(task, np.array(taught)).mean() if taught else 1.0,
        "other half before": room.right(room.whole, other).mean(),
        "other half after": room.right(task, other).mean(),
        "calibration before": room.calibration_error(room.whole, other),
        "calibration after": room.calibration_error(task, other),
        "unknown before": room.unknown(room.whole, other).mean(),
        "unknown after": room.unknown(task, other).mean(),
    }


def lessons(room: Classroom, others: list[Classroom]) -> Row:
    """Strangers are the test images of the other tasks, and the strays two of their training images."""
    rng = np.random.default_rng(0)
    sources = [others[i] for i in rng.choice(len(others), len(STRAYS))]
    strays = room.add_strays([x.samples[x.train[0]] for x in sources], rng.integers(len(room.names), size=len(STRAYS)))
    task = room.teach_singly(room.half, np.insert(room.later[: LESSONS - len(STRAYS)], STRAYS, strays))
    row = {}
    for when, version in (("before", room.half), ("after", task)):
        row[f"accuracy {when}"] = room.right(version, room.test).mean()
        row[f"calibration {when}"] = room.calibration_error(version, room.test)
        row[f"unknown {when}"] = room.unknown(version, room.test).mean()
        row[f"strangers {when}"] = np.concatenate([x.unknown(version, x.test) for x in others]).mean()
    return row


def few(room: Classroom, others: list[Classroom]) -> Row:
    by_class = [room.train[room.labels[room.train] == label][:FEW] for label in range(len(room.names))]
    images, empty = np.concatenate(by_class), Task("few", "logits_few", "classes")
    with tempfile.TemporaryDirectory() as scratch:
        learned = room.right(room.learned("few", images, Store(scratch)), room.test).mean()
    task = room.teach_singly(empty, np.random.default_rng(0).permutation(images))
    return {
        "learn": learned,
        "taught singly": room.right(task, room.test).mean(),
        "calibration": room.calibration_error(task, room.test),
        "unknown": room.unknown(task, room.test).mean(),
        "strangers": np.concatenate([x.unknown(task, x.test) for x in others]).mean(),
    }


def classes(room: Classroom, _: list[Classroom]) -> Row:
    """A task with no block starts with half of its classes. Each other class is then one lesson of all its images."""
    empty, first = Task("classes", "logits_classes", "classes"), max(2, len(room.names) // 2)
    task = room.teach(empty, room.train[room.labels[room.train] < first])
    for label in range(first, len(room.names)):
        task = room.teach(task, room.train[room.labels[room.train] == label])
    return {
        "at once": room.right(room.teach(empty, room.train), room.test).mean(),
        "a class at a time": room.right(task, room.test).mean(),
        "calibration": room.calibration_error(task, room.test),
        "unknown": room.unknown(task, room.test).mean(),
    }


def merging(room: Classroom, _: list[Classroom]) -> Row:
    """In each round every copy is taught its share; then the first merges the others, and they merge the first."""
    one, copies, corrected = room.half, [room.half] * COPIES, []
    for images in np.array_split(room.later, ROUNDS):
        for i, share in enumerate(np.array_split(images, COPIES)):
            taught = room.teach(copies[i], share)
            corrected += share[room.right(taught, share) & ~room.right(copies[i], share)].tolist()
            copies[i], one = taught, room.teach(one, share)
        for other in copies[1:]:
            copies[0] = classroom.merged(copies[0], other)
        copies = [classroom.merged(copy, copies[0]) for copy in copies]
    merged = copies[-1]
    assert merged.gaussian is not None and one.gaussian is not None
    assert np.array_equal(merged.gaussian.counts, one.gaussian.counts), "a lesson was lost, or counted twice"
    return {
        "before": room.right(room.half, room.test).mean(),
        "one store": room.right(one, room.test).mean(),
        "merged": room.right(merged, room.test).mean(),
        "corrections": len(corrected),
        "kept by one store": room.right(one, np.array(corrected)).mean(),
        "kept when merged": room.right(merged, np.array(corrected)).mean(),
        "calibration": room.calibration_error(merged, room.test),
        "unknown": room.unknown(merged, room.test).mean(),
    }


def cost(room: Classroom, others: list[Classroom]) -> dict[str, object]:
    """On a real store, of the first stream's tasks: `LESSONS` commits, and then the commands' own time and memory."""
    others = [other for other in others if other.store.path == room.store.path]
    photos = [room.samples[i] for i in room.test[:LESSONS]]

    def answers(store: Path) -> list[dict[str, float]]:
        predictor = edge_secl.Predictor(store, threads=1)
        return [predictor.predict(x.samples[i].source, x.name).probabilities for x in others for i in x.test[:20]]

    with tempfile.TemporaryDirectory() as scratch:
        store, sizes = Path(scratch) / "store", {}
        for each in (room, *others):
            edge_secl.merge(each.store.path, each.name, store)
        before, teacher, sizes[0] = answers(store), edge_secl.Teacher(store), Store(store).size()
        started = _cpu_seconds(resource.RUSAGE_SELF)
        for count, photo in enumerate(photos, 1):
            teacher.teach(photo.source, room.name, photo.label)
            if count in (20, LESSONS):
                sizes[count] = Store(store).size()
        warm = (_cpu_seconds(resource.RUSAGE_SELF) - started) / len(photos)
        unchanged = answers(store) == before

        runs: dict[str, list[tuple[float, float]]] = {"predict": [], "teach": []}
        for photo in photos[:5]:
            for command, more in (("predict", ()), ("teach", ("--label", photo.label))):
                started = _cpu_seconds(resource.RUSAGE_CHILDREN)
                done = measure([*EDGE_SECL, command, photo.source, "--task", room.name, *more, "--store", store])
                runs[command].append((_cpu_seconds(resource.RUSAGE_CHILDREN) - started, done.peak_mib))
    return {
        "other_tasks_unchanged": unchanged,
        "store_mb_after_lessons": {count: size / 1e6 for count, size in sizes.items()},
        "teacher_cpu_seconds": warm,
        "cpu_seconds": {command: median(seconds for seconds, _ in found) for command, found in runs.items()},
        "peak_mib": {command: max(mib for _, mib in found) for command, found in runs.items()},
    }


def _cpu_seconds(who: int) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    experiments = {x.__name__: x for x in (corrections, lessons, few, classes, merging)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("streams", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", choices=[*experiments, "cost"], action="append")
    parser.add_argument("--validate", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    rooms = [Classroom(folder, args.work) for stream in args.streams for folder in task_folders(stream)]
    if args.validate:
        for room in rooms:
            room.validate()

    results = json.loads(args.out.read_text()) if args.only and args.out.exists() else {}
    for name in args.only or [*experiments, "cost"]:
        if name == "cost":
            results[name] = cost(rooms[0], rooms[1:])
            print(json.dumps(results[name]))
        else:
            rows = {room.name: experiments[name](room, [x for x in rooms if x is not room]) for room in rooms}
            columns, first = list(rows[rooms[0].name]), [x.name for x in rooms if x.store.path == rooms[0].store.path]
            rows[f"{args.streams[0].name}, mean"] = {c: mean(float(rows[task][c]) for task in first) for c in columns}
            print_table((name, *columns), ((task, *(f"{v:.3f}" for v in row.values())) for task, row in rows.items()))
            results[name] = rows
        write_results(args.out, results)


if __name__ == "__main__":
    main()
