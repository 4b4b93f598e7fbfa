"""Figures for defect tasks, on a stream of sets in MVTec's layout.

python -m tools.benchmarks.defects STREAM --work DIR [--beside STORE STREAM] [--peer PYTHON SET...]

Every step keeps its result in DIR, so a run that was stopped goes on; the store ends in DIR/store. `--beside` starts
from a copy of a store that has learned another stream. PYTHON is that of a venv with anomalib. Settings were chosen
on the even-numbered test images of each folder, so each figure is also given for the two halves.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

import edge_secl
from edge_secl.core.framing import Box
from edge_secl.data.images.pixels import load_pixels, picture_size
from edge_secl.data.labels.listing import Sample, list_task
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.defect.answers import DefectPrediction
from edge_secl.kinds.defect.scores import PartScores
from tools.measure import EDGE_SECL, task_folders, write_results

FEW, PEER_IMAGES = 10, 100
PEER_MEMORY = 12 << 30  # bytes of data that the peer may map
MEANS = ("auroc", "pixel_auroc", "caught", "rejected", "located")
Result = dict[str, Any]


def costs(command: Sequence[object]) -> tuple[Result, Result]:
    """The last line of a command as JSON, and its processor time and peak memory as the kernel counted them."""
    child = subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    assert child.stdout is not None
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    spent = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mib": usage.ru_maxrss / 1024}
    return json.loads(output.splitlines()[-1]), spent


class Bench:
    def __init__(self, work: Path) -> None:
        self.work, self.store = work, work / "store"

    def once(self, name: str, step: Callable[..., Result], *arguments: Any) -> Result:
        path = self.work / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(step(*arguments)))
            print(name, path.read_text()[:600], flush=True)
        return json.loads(path.read_text())

    def learn(self, images: Path, store: Path, name: str) -> Result:
        words = [
            "--task-dir",
            images,
            "--store",
            store,
            "--name",
            name,
            "--kind",
            "defect",
            "--memory-budget",
            "600MiB",
        ]
        learned, spent = costs([*EDGE_SECL, "learn", *words, "--json"])
        stored = next(task["bytes"] for task in edge_secl.status(store)["tasks"] if task["name"] == name)
        return spent | {
            "images": learned["images"]["train"],
            "planned_mib": learned["plan"]["peak_mib"],
            "expected_rejected": learned["rejected"],
            "suspects": len(learned["suspects"]),
            "stored_mb": stored / 1e6,
        }

    def subset(self, folder: Path, count: int, spread: bool = False) -> Path:
        """A folder of the set's first good images, or of some from all through it."""
        subset, samples = (
            self.work / f"{'spread' if spread else 'first'}-{count}" / folder.name,
            samples_of(folder, "train"),
        )
        if not subset.exists():
            subset.mkdir(parents=True)
            for sample in samples[:: len(samples) // count if spread else 1][:count]:
                shutil.copy(str(sample.source), subset)
        return subset

    def answers(self, store: Path, folder: Path) -> list[DefectPrediction]:
        """For the test images. Each passes through the trunk once, for all the tasks that are learned from its set."""
        predictor, found = Predictor(store, threads=1), []
        (view,) = predictor.views_for(folder.name)
        for sample in samples_of(folder, "test"):
            path = self.work / "trunk" / f"{Path(str(sample.source)).relative_to(folder.parent)}.npz"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                np.savez(path, **view.trunk({"image": load_pixels(sample.source, view.framing)[None]}))  # type: ignore[arg-type]
            whole = Box(0, 0, *picture_size(sample.source))
            found += view.answers(dict(np.load(path)), [whole], folder.name)
        return [answer for answer in found if isinstance(answer, DefectPrediction)]

    def figures(self, store: Path, folder: Path) -> Result:
        listing, pairs = list_task(folder), zip(samples_of(folder, "test"), self.answers(store, folder), strict=True)
        parts = {name: PartScores(listing, ["good"]) for name in ("all", "chosen_on", "held_out")}
        seen: dict[str, int] = {}
        for sample, answer in pairs:
            seen[sample.label] = seen.get(sample.label, -1) + 1
            for name in ("all", "held_out" if seen[sample.label] % 2 else "chosen_on"):
                parts[name].add(sample, answer)
        return {name: part.result() for name, part in parts.items()}

    def from_subset(self, folder: Path, count: int, spread: bool = False) -> Result:
        images = self.subset(folder, count, spread)
        which = images.parent.name
        store = self.work / f"store-{which}"
        learned = self.once(f"{folder.name}-learn-{which}", self.learn, images, store, folder.name)
        return learned | self.once(f"{folder.name}-figures-{which}", self.figures, store, folder)

    def graph(self, folder: Path) -> Result:
        """What scoring adds to the trunk's time, and the score in bare onnxruntime against the product's."""
        predictor = Predictor(self.store, threads=1)
        (view,), entry = predictor.views_for(folder.name), predictor.entries[folder.name]
        bare = onnxruntime.InferenceSession(self.store / view.file, providers=["CPUExecutionProvider"])
        pairs = list(zip(samples_of(folder, "test"), self.answers(self.store, folder), strict=True))
        trunk, scoring, gaps, session = 0.0, 0.0, [], view.trunk
        for sample, answer in pairs[:: len(pairs) // 3]:
            pixels = {"image": load_pixels(sample.source, view.framing)[None]}
            start, shared, middle = time.process_time(), session(pixels), time.process_time()
            view.answers(shared, [Box(0, 0, *view.framing.size)], folder.name)
            trunk, scoring = trunk + middle - start, scoring + time.process_time() - middle
            gaps.append(abs(bare.run([entry["score"]], pixels)[0].item() - answer.score))
        return {"scoring_share": scoring / trunk, "largest_gap_in_bare_onnxruntime": max(gaps)}

    def taught(self, folder: Path) -> Result:
        pairs = zip(samples_of(folder, "test"), self.answers(self.store, folder), strict=True)
        alarms = [str(sample.source) for sample, answer in pairs if sample.label == "good" and answer.verdict == "fail"]
        copy = self.work / "taught"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(self.store, copy)
        if alarms:
            edge_secl.Teacher(copy).teach(alarms, folder.name, "good")
        after = self.figures(copy, folder)["all"]
        return {"false_alarms": len(alarms), "rejected": after["rejected"], "caught": after["caught"]}

    def routing(self, folder: Path, every: int) -> Result:
        """With no task named."""
        sources = [sample.source for sample in samples_of(folder, "test")[::every]]
        predictor = Predictor(self.store, threads=1)
        picked = [predictor.predict(source).task for source in sources]
        return {"images": len(picked), "routed_right": sum(task in folder.name for task in picked if task)}

    def strangers(self, folder: Path, others: list[Path]) -> Result:
        """A black frame, and the first test image of each other set, shown to one task."""
        images = [Image.new("RGB", (640, 480)), *(samples_of(x, "test")[0].source for x in others if x != folder)]
        predictor = Predictor(self.store, threads=1)
        found = [predictor.predict(image, folder.name) for image in images]
        return {"images": len(found), "unknown_and_failed": sum(bool(x.unknown) and x.verdict == "fail" for x in found)}

    def peer(self, python: Path, folder: Path) -> Result:
        script = Path(__file__).with_name("patchcore.py")
        # Left to glibc's defaults, its coreset search fragments the heap past any cap.
        capped = ["env", "MALLOC_MMAP_THRESHOLD_=1048576", "prlimit", f"--data={PEER_MEMORY}"]
        found, spent = costs([*capped, python, script, self.subset(folder, PEER_IMAGES), folder])
        return found | {"whole_run": spent}


def samples_of(folder: Path, split: str) -> list[Sample]:
    return [sample for sample in list_task(folder).samples if sample.split == split]


def unmoved(before: Path, after: Path, folders: list[Path]) -> Result:
    """Whether the tasks of the store `before` answer the same, bit for bit, in `after`."""
    old, new = Predictor(before, threads=1), Predictor(after, threads=1)
    asked = [(x.source, task) for task, f in zip(old.tasks, folders, strict=True) for x in samples_of(f, "test")[::10]]
    same = [old.predict(*question).probabilities == new.predict(*question).probabilities for question in asked]
    return {"images": len(same), "the_same": sum(same)}


def means(rows: list[Result]) -> Result:
    """Over the sets that have the figure."""
    return {
        half: {key: mean(row[half][key] for row in rows if row[half][key] is not None) for key in MEANS}
        for half in ("all", "chosen_on", "held_out")
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--beside", type=Path, nargs=2, metavar=("STORE", "STREAM"))
    parser.add_argument("--peer", nargs="+", metavar=("PYTHON", "SET"), help="and the sets to run it on")
    parser.add_argument("--route-every", type=int, default=1, metavar="N", help="route only every Nth test image")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    bench, folders = Bench(args.work), task_folders(args.stream)
    args.work.mkdir(parents=True, exist_ok=True)
    if args.beside and not bench.store.exists():
        shutil.copytree(args.beside[0], bench.store)

    sets: dict[str, Result] = {}
    for folder in folders:
        learned = bench.once(f"{folder.name}-learn", bench.learn, folder, bench.store, folder.name)
        sets[folder.name] = learned | bench.once(f"{folder.name}-figures", bench.figures, bench.store, folder)
    for folder in folders:
        name, row = folder.name, sets[folder.name]
        row["first_ten"], row["spread_ten"] = (bench.from_subset(folder, FEW, spread) for spread in (False, True))
        row["graph"] = bench.once(f"{name}-graph", bench.graph, folder)
        row["taught"] = bench.once(f"{name}-taught", bench.taught, folder)
        row["strangers"] = bench.once(f"{name}-strangers", bench.strangers, folder, folders)
    for folder in folders:
        sets[folder.name]["routing"] = bench.once(f"{folder.name}-routing", bench.routing, folder, args.route_every)
    rows = list(sets.values())
    results = {"mean": means(rows), "sets": sets}
    results |= {f"mean_{which}": means([row[which] for row in rows]) for which in ("first_ten", "spread_ten")}
    if args.beside:
        others = task_folders(args.beside[1])
        results["old_answers"] = bench.once("old-answers", unmoved, args.beside[0], bench.store, others)
        every = 5 * args.route_every
        results["old_routing"] = {x.name: bench.once(f"{x.name}-routing", bench.routing, x, every) for x in others}
    for name in args.peer[1:] if args.peer else ():
        peer = bench.once(f"{name}-patchcore", bench.peer, Path(args.peer[0]), args.stream / name)
        sets[name]["beside_patchcore"] = {"ours": bench.from_subset(args.stream / name, PEER_IMAGES), "peer": peer}
    print(json.dumps({key: results[key] for key in results if key.startswith("mean")}, indent=1))
    write_results(args.out, results)


if __name__ == "__main__":
    main()
