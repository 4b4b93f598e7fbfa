"""Figures for views, regions and `--vary`, on a stream of tasks.

python -m tools.benchmarks.views STREAM WORK [PART...]

The parts are dinov2-224, dinov2-126, three-views, onnx, region, rotate, light and blur. Stores and test outputs stay
in the folder WORK, so a run that is cut short goes on where it stopped. Each part replaces its key in --out.
"""

import argparse
import json
import resource
import shutil
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageFilter

import edge_secl
from edge_secl.core.framing import Framing, Region, Size
from edge_secl.data.images.pixels import load_pixels
from edge_secl.data.labels.listing import Sample, list_task
from edge_secl.model.graph import METADATA_KEY
from tools.measure import EDGE_SECL, measure, task_folders, write_results

FRAME, PLACE = (640, 360), (380, 70, 224, 224)  # of a wide picture, and the part's box in it
THREE_VIEWS = (("--size", "128"), ("--trunk", "dinov2", "--size", "126"), ("--size", "160x96"))
FEW = 150  # images of each task's training and test sets, for the store of three views
Change = Callable[[Image.Image, np.random.Generator], Image.Image]
Figures = dict[str, Any]


def turned(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """By any angle, with black corners, in a frame that grows so that nothing is cut off."""
    return picture.rotate(random.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)


def turned_and_cut(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    """In its own frame, so a narrow picture loses its ends."""
    return picture.rotate(random.uniform(0, 360), Image.Resampling.BICUBIC)


def relit(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    gains = random.uniform(0.75, 1.25) * random.uniform(0.75, 1.25, 3)
    return Image.fromarray((np.asarray(picture) * gains).round().clip(0, 255).astype(np.uint8))


def blurred(picture: Image.Image, random: np.random.Generator) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(random.uniform(0, 0.01) * max(picture.size)))


CHANGES = {"light": relit, "blur": blurred}


def samples_of(folder: Path, split: str) -> list[Sample]:
    return [sample for sample in list_task(folder).samples if sample.split == split]


def opened(sample: Sample) -> Image.Image:
    return Image.open(str(sample.source)).convert("RGB")


def cpu_seconds(command: Sequence[object]) -> tuple[Any, float]:
    """The measured run, and the processor time of all its processes, which other programs' load hardly moves."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return measure(command, 1.0), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


@dataclass(frozen=True)
class Trial:
    """One store, learned with the real command and tested in bare onnxruntime."""

    folder: Path

    @property
    def store(self) -> Path:
        return self.folder / "store"

    def learn(self, task: Path, *options: object) -> Figures:
        note = self.folder / f"{task.name}.json"
        if not note.exists():
            run, seconds = cpu_seconds(
                [*EDGE_SECL, "learn", "--task-dir", task, "--store", self.store, "--json", *options]
            )
            learned = json.loads(run.output)
            kept = {key: learned[key] for key in ("file", "head", "filters", "validation_accuracy")}
            peaks = {"peak_mib": max(run.peak_mib, learned["peak_mib"]), "planned_mib": learned["plan"]["peak_mib"]}
            note.write_text(json.dumps({**kept, **peaks, "cpu_seconds": seconds}))
            print(self.folder.name, task.name, note.read_text(), file=sys.stderr)
        return json.loads(note.read_text())

    def outputs(self, task: Path, change: Change | None = None, file: str = "model.onnx") -> dict[str, np.ndarray]:
        """Every output of `file` for a task's test images, with `right`, and the task's `place` among the columns."""
        cached = self.folder / f"{task.name}-{change.__name__ if change else 'clean'}.npz"
        if not cached.exists():
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            session = onnxruntime.InferenceSession(self.store / file, options)
            about = json.loads(session.get_modelmeta().custom_metadata_map[METADATA_KEY])
            place, entry = next((i, x) for i, x in enumerate(about["tasks"]) if x["name"] == task.name)
            region = Region(**entry["region"]) if entry["region"] else None
            framing = Framing(Size(about["width"], about["height"]), region=region)
            samples, random, rows = samples_of(task, "test"), np.random.default_rng(0), []
            for sample in samples:
                image = change(opened(sample), random) if change else sample.source
                rows.append(session.run(None, {"image": load_pixels(image, framing)[None]}))
            names = [value.name for value in session.get_outputs()]
            found: dict[str, Any] = dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))
            right = np.array(entry["classes"])[found[entry["output"]].argmax(1)] == [x.label for x in samples]
            np.savez(cached, right=right, place=place, **found)
        with np.load(cached) as saved:
            return dict(saved)

    def scores(self, task: Path, change: Change | None = None) -> Figures:
        found = self.outputs(task, change)
        return {"accuracy": found["right"].mean(), "unknown": (found["novelty"][:, found["place"]] > 1).mean()}


def trial(work: Path, name: str) -> Trial:
    (work / name).mkdir(parents=True, exist_ok=True)
    return Trial(work / name)


def with_means(tasks: dict[str, Figures]) -> Figures:
    numbers = [key for key, value in next(iter(tasks.values())).items() if isinstance(value, float)]
    return {"mean": {key: mean(float(row[key]) for row in tasks.values()) for key in numbers}, "tasks": tasks}


def dinov2(size: int, folders: list[Path], work: Path) -> Figures:
    """A task's outputs depend on no other task, so leaving one out is dropping its column."""
    run = trial(work, f"dinov2-{size}")
    rows = {x.name: run.learn(x, "--trunk", "dinov2", "--size", size, "--memory-budget", "1GiB") for x in folders}
    for own, folder in enumerate(folders):
        found = run.outputs(folder)
        without = np.where(np.arange(len(folders)) == own, -np.inf, found["task_scores"]).argmax(1)
        rows[folder.name] |= {
            "accuracy": found["right"].mean(),
            "unknown": found["unknown"].mean(),
            "unknown_if_left_out": (found["novelty"][np.arange(len(without)), without] > 1).mean(),
        }
    totals = {
        "peak_mib": max(x["peak_mib"] for x in rows.values()),
        "cpu_seconds": sum(x["cpu_seconds"] for x in rows.values()),
    }
    return totals | with_means(rows)


def three_views(folders: list[Path], work: Path) -> Figures:
    shutil.rmtree(work / "three-views", ignore_errors=True)  # answers are compared after each task, so it starts anew
    run, unchanged = trial(work, "three-views"), True
    first: dict[str, Any] = {}
    tasks = [_thinned(folder, work / "thinned") for folder in folders]
    photos = {task.name: [sample.source for sample in samples_of(task, "test")] for task in tasks}
    for count, task in enumerate(tasks):
        run.learn(task, *THREE_VIEWS[count % 3])
        predictor = edge_secl.Predictor(run.store, threads=1)
        for name in list(photos)[: count + 1]:
            answers = [predictor.predict(photo, name) for photo in photos[name][::10]]
            values = [(answer.probabilities, answer.novelty) for answer in answers]
            unchanged &= first.setdefault(name, values) == values
    rows = {}
    for task in tasks:
        file = run.learn(task)["file"]
        bare = run.outputs(task, file=file)
        answers = [predictor.predict(photo) for photo in photos[task.name]]
        routed = np.array([answer.task == task.name for answer in answers])
        right = np.array([x.label == sample.label for x, sample in zip(answers, samples_of(task, "test"), strict=True)])
        rows[task.name] = {
            "file": file,
            "routed_right": routed.mean(),
            "accuracy_of_the_file_alone": bare["right"].mean(),
            "file_agrees": (bare["right"] == right)[routed].mean(),
        }
    return {"unchanged": unchanged, **with_means(rows)}


def _thinned(folder: Path, target: Path) -> Path:
    for split in ("train", "test"):
        samples = samples_of(folder, split)
        for place in np.random.default_rng(0).permutation(len(samples))[:FEW]:
            source = Path(str(samples[place].source))
            link = target / folder.name / split / samples[place].label / source.name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.write_bytes(source.read_bytes())
    return target / folder.name


def exported(folders: list[Path], work: Path) -> Figures:
    import torch
    from safetensors.torch import load_file

    from edge_secl.trunks.catalog import weights_file
    from tools.finetune import ResNet18

    file, rows = work / "exported.onnx", {}
    if not file.exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            network = ResNet18(load_file(weights_file("resnet18")), 1000).eval()
            torch.onnx.export(network, (torch.zeros(1, 3, 224, 224),), file, opset_version=17, dynamo=False)
    for folder in folders:
        row = {}
        for name, trunk in (("built_in", "resnet18"), ("exported", file)):
            run = trial(work, name)
            run.learn(folder, "--trunk", trunk, "--size", 128, "--head", "gaussian")
            row[name] = run.scores(folder)["accuracy"]
        rows[folder.name] = row
    return with_means(rows)


def plain(folder: Path, work: Path, change: Change | None = None) -> Figures:
    run = trial(work, "plain")
    run.learn(folder)
    return run.scores(folder, change)


def region(folders: list[Path], work: Path) -> Figures:
    run, rows = trial(work, "region"), {}
    clutter = [opened(x).resize((160, 120)) for folder in folders for x in samples_of(folder, "train")[::40]]
    for folder in folders:
        wide = work / "wide" / folder.name
        for sample in list_task(folder).samples:
            path = wide / str(sample.split) / sample.label / f"{Path(str(sample.source)).stem}.jpg"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                _pasted(opened(sample), clutter, zlib.crc32(path.name.encode())).save(path, quality=95)
        run.learn(wide, "--region", ",".join(map(str, PLACE)))
        rows[folder.name] = {"crops": plain(folder, work)["accuracy"], "region": run.scores(wide)["accuracy"]}
    return with_means(rows)


def _pasted(photo: Image.Image, clutter: list[Image.Image], seed: int) -> Image.Image:
    frame, random = Image.new("RGB", FRAME), np.random.default_rng(seed)
    for x in range(0, FRAME[0], 160):
        for y in range(0, FRAME[1], 120):
            frame.paste(clutter[random.integers(len(clutter))], (x, y))
    frame.paste(photo.resize(PLACE[2:], Image.Resampling.BICUBIC), PLACE[:2])
    return frame


def varied(way: str, folders: list[Path], work: Path) -> Figures:
    run, rows = trial(work, way), {}
    for folder in folders:
        run.learn(folder, "--vary", way)
        found = {
            "plain_on_clean": plain(folder, work),
            "plain_on_changed": plain(folder, work, CHANGES[way]),
            "varied_on_clean": run.scores(folder),
            "varied_on_changed": run.scores(folder, CHANGES[way]),
        }
        rows[folder.name] = {f"{name}_{key}": value for name, row in found.items() for key, value in row.items()}
    return with_means(rows)


def rotated(folders: list[Path], work: Path) -> Figures:
    run, rows = trial(work, "rotate"), {}
    for folder in folders:
        run.learn(folder, "--vary", "rotate")
        changes = {"upright": None, "turned": turned, "turned_and_cut": turned_and_cut}
        found = {name: run.scores(folder, change) for name, change in changes.items()}
        rows[folder.name] = {f"{name}_{key}": value for name, row in found.items() for key, value in row.items()}
    return with_means(rows)


PARTS: dict[str, Callable[[list[Path], Path], Figures]] = {
    "dinov2-224": partial(dinov2, 224),
    "dinov2-126": partial(dinov2, 126),
    "three-views": three_views,
    "onnx": exported,
    "region": region,
    "rotate": rotated,
    **{way: partial(varied, way) for way in CHANGES},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--task", action="append", help="only this task of the stream; may be repeated")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    folders = [folder for folder in task_folders(args.stream) if not args.task or folder.name in args.task]
    args.work.mkdir(parents=True, exist_ok=True)
    for part in args.parts or PARTS:
        figures = PARTS[part](folders, args.work)
        print(part, {key: value for key, value in figures.items() if key != "tasks"}, flush=True)
        earlier = json.loads(args.out.read_text()) if args.out.exists() else {}
        write_results(args.out, earlier | {"stream": args.stream.name, part: figures})


if __name__ == "__main__":
    main()
