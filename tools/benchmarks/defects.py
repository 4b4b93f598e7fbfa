"""Figures for defect tasks, on a stream of sets in MVTec's layout.

python -m tools.benchmarks.defects STREAM --work DIR [--peer PYTHON] [--short]

Every step keeps its result in DIR, so a run that was stopped goes on. PYTHON is that of a venv with anomalib. Settings
were chosen on the even-numbered test images of each folder, so the main figures are also given for the two halves.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from PIL import Image

import edge_secl
from edge_secl.core.framing import Box, Framing
from edge_secl.data.images.pixels import load_pixels, picture_size
from edge_secl.data.labels.listing import list_task
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.defect.answers import DefectPrediction
from edge_secl.kinds.defect.scores import PartScores
from edge_secl.learning.results import Learned
from edge_secl.store import Store
from tools.benchmarks.second_day import drifted
from tools.benchmarks.trunk_cache import cached_pass, caching
from tools.measure import EDGE_SECL, task_folders, write_results

FEW, FEW_DRAWS, MANY, PEER_IMAGES = 13, 2, 100, 50
PEER_MEMORY = 12 << 30  # bytes of data that the peer may map
TRUNKS = {"default": "dinov2", "fast": "resnet18"}
FIGURES = ("auroc", "pixel_auroc", "located")
Result = dict[str, Any]


def costs(command: Sequence[object]) -> tuple[Result, float]:
    """The last line of a command as JSON, and its processor time. The kernel's peak memory would include ours."""
    child = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    assert child.stdout is not None
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return json.loads(output.splitlines()[-1]), usage.ru_utime + usage.ru_stime


def spread(paths: Sequence[Path], count: int) -> list[Path]:
    return [paths[i] for i in np.linspace(0, len(paths) - 1, min(count, len(paths))).astype(int)]


@cache
def seen(path: Path, framing: Framing, drift: bool) -> np.ndarray:
    return load_pixels(drifted(path) if drift else path, framing)


class Bench:
    """For one set."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.folder, self.work, self.listing = folder, work, list_task(folder)
        self.good = sorted((folder / "train" / "good").iterdir())
        self.samples = {Path(str(x.source)): x for x in self.listing.samples if x.split == "test"}
        self.bad = [path for path, sample in self.samples.items() if sample.label != "good"]

    def once(self, name: str, step: Callable[..., Result], *arguments: Any) -> Result:
        path = self.work / f"{self.folder.name}-{name}.json"
        if not path.exists():
            path.write_text(json.dumps(step(*arguments)))
            print(path.stem, path.read_text()[:600], flush=True)
        return json.loads(path.read_text())

    def store(self, name: str, empty: bool = False) -> Path:
        if empty:
            shutil.rmtree(self.store(name), ignore_errors=True)
        return self.work / "stores" / f"{self.folder.name}-{name}"

    def answers(self, store: Path, paths: Sequence[Path], drift: bool = False) -> Iterator[DefectPrediction]:
        model, (view,) = Store(store).load(), Predictor(store, threads=1).views_for("part")
        trunk = cached_pass(self.work / "trunk", model, model.tasks[0].parameters.sources)
        for path in paths:
            values = trunk(seen(path, view.framing, drift)[None])
            shared = {k: (x.transpose(0, 3, 1, 2) if x.ndim == 4 else x).astype("f4", "C") for k, x in values.items()}
            (answer,) = view.answers(shared, [Box(0, 0, *picture_size(str(path)))], "part")
            assert isinstance(answer, DefectPrediction)
            yield answer

    def figures(self, store: Path, paths: Sequence[Path] = (), drift: bool = False) -> Result:
        paths = paths or list(self.samples)
        return self.summed(dict(zip(paths, self.answers(store, paths, drift), strict=True)))

    def summed(self, answers: dict[Path, DefectPrediction], located: bool = False) -> Result:
        """Masks are compared only for `located`, which takes long."""
        scores = PartScores(self.listing if located else replace(self.listing, masks=[]), ["good"])
        for path, answer in answers.items():
            scores.add(self.samples[path], answer)
        good, bad = ([x for path, x in answers.items() if (path in self.bad) == side] for side in (False, True))
        return {key: value for key, value in scores.result().items() if key in FIGURES} | {
            "caught": mean(answer.verdict == "fail" for answer in bad),
            "rejected": mean(answer.verdict == "fail" for answer in good),
            "reasons": Counter(answer.reason for answer in bad if answer.reason),
        }

    def half(self, odd: bool) -> list[Path]:
        folders = sorted({path.parent for path in self.samples})
        return [path for folder in folders for path in sorted(folder.iterdir())[odd::2]]

    def learn(self, name: str, images: Path, *options: str) -> Result:
        """By the command line, with nothing cached."""
        words = ["--task-dir", images, "--store", self.store(name, empty=True), "--name", "part", "--kind", "defect"]
        learned, spent = costs([*EDGE_SECL, "learn", *words, *options, "--memory-budget", "600MiB", "--json"])
        predictor, pictures = Predictor(self.store(name), threads=1), spread(list(self.samples), 8)
        predictor.predict(pictures[0])
        started = time.process_time()
        for picture in pictures:
            predictor.predict(picture)
        (task,) = edge_secl.status(self.store(name))["tasks"]
        return {
            "cpu_seconds": spent,
            "peak_mib": task["peak_mib"],
            "answer_cpu_ms": 1000 * (time.process_time() - started) / len(pictures),
            "images": learned["images"]["train"],
            "planned_mib": learned["plan"]["peak_mib"],
            "stored_mb": task["bytes"] / 1e6,
        }

    def judged(self, name: str, trunk: str) -> Result:
        """From all the good pictures."""
        store = self.store(name, empty=True)
        learned = edge_secl.learn(self.folder / "train" / "good", store, name="part", kind="defect", trunk=trunk)
        assert isinstance(learned, Learned)
        answers = dict(zip(self.samples, self.answers(store, list(self.samples)), strict=True))
        return {
            "expected_rejected": learned.rejected,
            "good_listed": len(learned.suspects),
            "all": self.summed(answers, located=True),
            "chosen_on": self.summed({path: answers[path] for path in self.half(False)}),
            "held_out": self.summed({path: answers[path] for path in self.half(True)}),
            "drifted": self.figures(store, drift=True),
        }

    def spoiled(self, good: list[Path], share: int, seed: int, strangers: list[Path]) -> Result:
        """One in `share` of the pictures is swapped for a bad test picture, which neither task is then tested on."""
        places = range(share // 2, len(good), share)
        bad = [self.bad[i] for i in np.random.default_rng(seed).permutation(len(self.bad))[: len(places)]]
        mixed, tested = list(good), [path for path in self.samples if path not in bad]
        for place, path in zip(places, bad, strict=True):
            mixed[place] = path
        found: Result = {}
        for name, paths in (("clean", good), ("spoiled", mixed)):
            store = self.store(name, empty=True)
            learned = edge_secl.learn([(path, "good") for path in paths], store, name="part", kind="defect")
            assert isinstance(learned, Learned)
            listed = {Path(suspect["path"]) for suspect in learned.suspects}
            found[name] = self.figures(store, tested) | {"good_listed": len(listed.difference(bad))}
        found["spoiled"] |= {"bad": len(bad), "bad_listed": len(listed.intersection(bad))}
        found["spoiled"]["strangers_failed"] = self.strangers(store, strangers)["failed"]
        return found

    def strangers(self, store: Path, others: list[Path]) -> Result:
        Image.new("RGB", (640, 480)).save(black := self.work / "black.png")
        return {"failed": mean(answer.verdict == "fail" for answer in self.answers(store, [black, *others]))}

    def taught(self) -> Result:
        """The mistakes of one half of the test images are taught one by one, and the other half is judged."""
        store, paths = shutil.copytree(self.store("default"), self.store("taught", empty=True)), self.half(False)
        verdicts = {path: "fail" if path in self.bad else "pass" for path in paths}
        wrong = [
            x for x, answer in zip(paths, self.answers(store, paths), strict=True) if answer.verdict != verdicts[x]
        ]
        teacher, given, marks = edge_secl.Teacher(store), [], [Store(store).load().tasks[0].parameters.pass_mark]
        for path in wrong:
            with suppress(edge_secl.HarmError):
                teacher.teach(path, "part", "defect" if path in self.bad else "good")
                given.append(path)
        marks.append(Store(store).load().tasks[0].parameters.pass_mark)
        right = sum(x.verdict == verdicts[path] for path, x in zip(given, self.answers(store, given), strict=True))
        counts = {"mistakes": len(wrong), "accepted": len(given), "now_right": right, "mark": marks[1] / marks[0]}
        return counts | {"held_out": self.figures(store, self.half(True))}

    def peer_images(self) -> Path:
        (folder := self.work / f"good-{PEER_IMAGES}" / self.folder.name).mkdir(parents=True, exist_ok=True)
        for path in spread(self.good, PEER_IMAGES):
            shutil.copy(path, folder)
        return folder

    def patchcore(self, python: Path) -> Result:
        # Left to glibc's defaults, its coreset search fragments the heap past any cap.
        capped = ["env", "MALLOC_MMAP_THRESHOLD_=1048576", "prlimit", f"--data={PEER_MEMORY}"]
        return costs([*capped, python, Path(__file__).with_name("patchcore.py"), self.peer_images(), self.folder])[0]


def means(rows: Sequence[Any]) -> Any:
    """Of results of one shape, over those that have each figure."""
    rows = [row for row in rows if row is not None]
    if rows and isinstance(rows[0], dict):
        return {key: means([row.get(key) for row in rows]) for key in rows[0] if key != "reasons"}
    return mean(rows) if rows and not isinstance(rows[0], str) else None


def measure(bench: Bench, others: list[Path], trunks: dict[str, str], peer: Path | None) -> Result:
    row: Result = {}
    for name, trunk in trunks.items():
        row[name] = bench.once(name, bench.judged, name, trunk)
    row["strangers"] = bench.once("strangers", bench.strangers, bench.store("default"), others)
    row["taught"] = bench.once("taught", bench.taught)
    many = spread(bench.good, MANY)
    few = [spread(many[seed:][::FEW_DRAWS], FEW) for seed in range(FEW_DRAWS)]
    row["few"] = means([bench.once(f"few-{i}", bench.spoiled, x, FEW, i, others) for i, x in enumerate(few)])
    row["many"] = bench.once("many", bench.spoiled, many, 20, 0, others)
    if peer:
        ours = bench.once("learn-beside", bench.learn, "beside", bench.peer_images())
        row["beside"] = ours | bench.once("beside", bench.figures, bench.store("beside"))
        row["patchcore"] = bench.once("patchcore", bench.patchcore, peer)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--peer", type=Path, metavar="PYTHON")
    parser.add_argument("--short", action="store_true", help="leave out the second trunk, and time and memory")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args, sets = parser.parse_args(), {}
    args.work.mkdir(parents=True, exist_ok=True)
    benches = [Bench(folder, args.work) for folder in task_folders(args.stream)]
    trunks = {"default": TRUNKS["default"]} if args.short else TRUNKS
    with caching(args.work / "trunk"):
        for bench in benches:
            sets[bench.folder.name] = measure(bench, [x.good[0] for x in benches if x is not bench], trunks, args.peer)
            seen.cache_clear()
    largest = max(benches, key=lambda bench: len(bench.good))
    spent = {
        name: largest.once(f"costs-{name}", largest.learn, "costs", largest.folder, "--trunk", trunk)
        for name, trunk in TRUNKS.items()
        if not args.short
    }
    print(json.dumps(overall := means(list(sets.values())), indent=1))
    write_results(args.out, {"mean": overall, "largest_set": spent, "sets": sets})


if __name__ == "__main__":
    main()
