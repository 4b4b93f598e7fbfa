"""Figures for teaching: corrections, many lessons, few images, added classes, merging, and their cost.

python -m tools.benchmarks.teaching STREAM... --work DIR [--only NAME]... [--validate]

DIR keeps the stores and features between runs. `--validate` leaves the test images alone, for choosing settings.
"""

import argparse
import json
import resource
import tempfile
from functools import reduce
from pathlib import Path
from statistics import mean, median

import numpy as np

import edge_secl
from edge_secl.cli.output import print_table
from edge_secl.kinds import ledger
from edge_secl.model.structure import Task
from edge_secl.store import Store
from edge_secl.store.tensors import tensors_in
from tools.benchmarks import classroom
from tools.benchmarks.classroom import Classroom
from tools.measure import EDGE_SECL, measure, task_folders, write_results

LESSONS, STRAYS, FEW = 200, (40, 120), 10
DEVICES, ORDERS = 10, 3
Row = dict[str, float]


def corrections(room: Classroom, _: list[Classroom]) -> Row:
    """Go through half of the test images, and teach each one that the task gets wrong when its turn comes."""
    task, taught, at_once = room.task, [], []
    for image in room.test[::2, None]:
        if not room.right(task, image)[0]:
            room.add_twins(image)
            task = room.teach(task, image)
            taught.append(image[0])
            at_once.append(room.right(task, image)[0])
    other = room.test[1::2]
    return {
        "lessons": len(taught),
        "right at once": np.mean(at_once or [1]),
        "right at the end": room.right(task, np.array(taught)).mean() if taught else 1.0,
        "other half before": room.right(room.task, other).mean(),
        "other half after": room.right(task, other).mean(),
        "calibration before": room.calibration_error(room.task, other),
        "calibration after": room.calibration_error(task, other),
        "unknown before": room.unknown(room.task, other).mean(),
        "unknown after": room.unknown(task, other).mean(),
    }


def lessons(room: Classroom, others: list[Classroom]) -> Row:
    """Strangers are the test images of the other tasks, and the strays two of their training images."""
    rng = np.random.default_rng(0)
    sources = [others[i] for i in rng.choice(len(others), len(STRAYS))]
    strays = room.add_strays([x.samples[x.later[0]] for x in sources], rng.integers(len(room.names), size=len(STRAYS)))
    task = room.teach_each(room.task, np.insert(room.later[: LESSONS - len(STRAYS)], STRAYS, strays)[:, None])
    row = {}
    for when, version in (("before", room.task), ("after", task)):
        row[f"accuracy {when}"] = room.right(version, room.test).mean()
        row[f"calibration {when}"] = room.calibration_error(version, room.test)
        row[f"unknown {when}"] = room.unknown(version, room.test).mean()
        row[f"strangers {when}"] = np.concatenate([x.unknown(version, x.test) for x in others]).mean()
    return row


def few(room: Classroom, others: list[Classroom]) -> Row:
    by_class = [room.later[room.labels[room.later] == label][:FEW] for label in range(len(room.names))]
    images, empty = np.concatenate(by_class), Task("few", "logits_few", "classes")
    with tempfile.TemporaryDirectory() as scratch:
        edge_secl.learn([(room.samples[i].source, room.samples[i].label) for i in images], scratch, name="few")
        learned = room.right(Store(scratch).contents().task("few"), room.test).mean()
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
    task = room.teach(empty, room.later[room.labels[room.later] < first])
    for label in range(first, len(room.names)):
        task = room.teach(task, room.later[room.labels[room.later] == label])
    return {
        "at once": room.right(room.teach(empty, room.later), room.test).mean(),
        "a class at a time": room.right(task, room.test).mean(),
        "calibration": room.calibration_error(task, room.test),
        "unknown": room.unknown(task, room.test).mean(),
    }


def merging(room: Classroom, _: list[Classroom]) -> Row:
    """The devices share the pictures out. Each is taught its share as one lesson."""
    return _fleet(room, [[share] for share in np.array_split(room.later, DEVICES)])


def merging_singly(room: Classroom, _: list[Classroom]) -> Row:
    """The same with a lesson for each picture."""
    return _fleet(room, [list(share[:, None]) for share in np.array_split(room.later[:LESSONS], DEVICES)])


def _fleet(room: Classroom, shares: list[list[np.ndarray]]) -> Row:
    """Against one store that was given every lesson. Corrections are pictures that a device's lessons put right."""
    devices = [room.teach_each(room.task, lessons) for lessons in shares]
    one = room.teach_each(room.task, [lesson for lessons in shares for lesson in lessons])
    pictures = [np.concatenate(lessons) for lessons in shares]
    put_right = (x[room.right(task, x) & ~room.right(room.task, x)] for task, x in zip(devices, pictures, strict=True))
    corrected, rng = np.concatenate(list(put_right)), np.random.default_rng(0)
    opened = [_merged_twice(devices, rng)]
    approved = [_merged_twice(list(map(classroom.folded, devices)), rng) for _ in range(ORDERS)]
    for merged in (*opened, *approved):
        assert merged.gaussian is not None and one.gaussian is not None
        assert np.allclose(merged.gaussian.counts, one.gaussian.counts), "a lesson was lost, or counted twice"
    accuracies = [room.right(task, room.test).mean() for task in approved]
    return {
        "before": room.right(room.task, room.test).mean(),
        "one store": room.right(one, room.test).mean(),
        "open": room.right(opened[0], room.test).mean(),
        "approved, worst": min(accuracies),
        "approved, best": max(accuracies),
        "corrections": len(corrected),
        "kept: one store": room.right(one, corrected).mean(),
        "kept: open": room.right(opened[0], corrected).mean(),
        "kept: approved": min(room.right(task, corrected).mean() for task in approved),
        "calibration: one store": room.calibration_error(one, room.test),
        "calibration: approved": max(room.calibration_error(task, room.test) for task in approved),
    }


def _merged_twice(devices: list[Task], rng: np.random.Generator) -> Task:
    """One device merges all the others in a random order, and then again in another. A second device merges that."""
    order = [*rng.permutation(len(devices)), *rng.permutation(len(devices))]
    hub = reduce(classroom.merged, (devices[i] for i in order))
    return classroom.merged(devices[order[1]], hub)


def cost(room: Classroom, others: list[Classroom]) -> dict[str, object]:
    """On a real store, of the first stream's tasks: `LESSONS` commits, and then the commands' own time and memory."""
    others = [other for other in others if other.stream == room.stream]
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

        still_open = ledger.of(Store(store).contents().task(room.name)).open
        kept = sum(tensor.nbytes for lesson in still_open for tensor in tensors_in(lesson.added))
        runs: dict[str, list[tuple[float, float]]] = {"predict": [], "undo": [], "teach": []}
        for photo, lesson in zip(photos[:5], still_open, strict=False):  # the oldest, which every version has
            asking = [photo.source, "--task", room.name]
            for command, *words in (
                ("predict", *asking),
                ("undo", lesson.id),
                ("teach", *asking, "--label", photo.label),
            ):
                started = _cpu_seconds(resource.RUSAGE_CHILDREN)
                done = measure([*EDGE_SECL, command, *words, "--store", store])
                runs[command].append((_cpu_seconds(resource.RUSAGE_CHILDREN) - started, done.peak_mib))
    return {
        "other_tasks_unchanged": unchanged,
        "store_mb_after_lessons": {count: size / 1e6 for count, size in sizes.items()},
        "open_lessons": len(still_open),
        "open_lessons_mb": kept / 1e6,
        "teacher_cpu_seconds": warm,
        "cpu_seconds": {command: median(seconds for seconds, _ in found) for command, found in runs.items()},
        "peak_mib": {command: max(mib for _, mib in found) for command, found in runs.items()},
    }


def _cpu_seconds(who: int) -> float:
    usage = resource.getrusage(who)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    experiments = {x.__name__: x for x in (corrections, lessons, few, classes, merging, merging_singly)}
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
            columns, first = list(rows[rooms[0].name]), [x.name for x in rooms if x.stream == rooms[0].stream]
            rows[f"{args.streams[0].name}, mean"] = {c: mean(float(rows[task][c]) for task in first) for c in columns}
            print_table((name, *columns), ((task, *(f"{v:.3f}" for v in row.values())) for task, row in rows.items()))
            results[name] = rows
        write_results(args.out, results)


if __name__ == "__main__":
    main()
