"""Figures for tasks of objects, on a stream of sets in YOLO's layout, each with train/ and test/.

python -m tools.benchmarks.objects STREAM --work DIR [--peer PYTHON SET...] [--only STEP...]

Every step keeps its result in DIR, so a run that was stopped goes on. PYTHON is that of a venv with torchvision. No
test picture is in a folder that is learned. AP is pycocotools', with its limit raised to 300 boxes a picture.
"""

import argparse
import io
import json
import re
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import edge_secl
from edge_secl.data.images.pixels import load_pixels
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds.objects.metrics import matched
from edge_secl.trunks.catalog import download
from tools.benchmarks.defects import costs
from tools.measure import EDGE_SECL, task_folders, write_results

STEPS = ("graph", "taught", "five", "extended")
FEW, NEW, TAUGHT, TIMED, PEER_TIMES = 5, 10, 10, 5, 10
FROM_FIVE, EXTENDED, FIRST_CLASS = ("1-blood", "2-logs"), "1-blood", "RBC"
SIDES = ("x", "y", "width", "height")
Result = dict[str, Any]


def pictures(folder: Path, split: str) -> list[Path]:
    return sorted((folder / split / "images").iterdir())


def names(folder: Path) -> list[str]:
    return re.findall(r"[\w-]+", (folder / "data.yaml").read_text().split("names:")[1])


def lines(picture: Path) -> list[str]:
    return (picture.parents[1] / "labels" / f"{picture.stem}.txt").read_text().splitlines()


def truth(picture: Path) -> tuple[np.ndarray, np.ndarray]:
    """The boxes in pixels, and their class ids. They are read here, and not by the code that is measured."""
    rows = np.reshape([line.split() for line in lines(picture)], (-1, 5)).astype(float)
    with Image.open(picture) as image:
        return np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 3:]]) * (image.size * 2), rows[:, 0].astype(int)


def coco_ap(tests: Sequence[Path], found: list[Result]) -> Result:
    boxes = [(number, *pair) for number, path in enumerate(tests) for pair in zip(*truth(path), strict=True)]
    with redirect_stdout(io.StringIO()):
        true = COCO()
        true.dataset = {
            "info": {},
            "images": [{"id": number} for number in range(len(tests))],
            "categories": [{"id": int(class_id)} for class_id in {row[2] for row in boxes}],
            "annotations": [
                {
                    "id": i,
                    "image_id": number,
                    "bbox": box.tolist(),
                    "category_id": int(class_id),
                    "area": 1,
                    "iscrowd": 0,
                }
                for i, (number, box, class_id) in enumerate(boxes, 1)
            ],
        }
        true.createIndex()
        scoring = COCOeval(true, true.loadRes([dict(x) for x in found]), "bbox")
        scoring.params.maxDets, scoring.params.areaRng = [300], [[0, 1e10]]
        scoring.evaluate()
        scoring.accumulate()
    return {"ap50": float(scoring.eval["precision"][0].mean()), "ap": float(scoring.eval["precision"].mean())}


def answered(store: Path, folder: Path, tests: Sequence[Path]) -> list[list[Result]]:
    """Each picture's boxes, in COCO's form and with the set's class ids. Those above the mark are `sure`."""
    predictor, classes, found = Predictor(store, threads=1), names(folder), []
    for path in tests:
        answer: Any = predictor.predict(path, heatmap=True)
        boxes = [(x, True) for x in answer.objects] + [(x, False) for x in answer.unsure]
        found.append(
            [
                {
                    "category_id": classes.index(x["label"]),
                    "bbox": [x[key] for key in SIDES],
                    "score": x["confidence"],
                    "sure": sure,
                }
                for x, sure in boxes
            ]
        )
    return found


def scored(tests: Sequence[Path], found: Sequence[list[Result]]) -> Result:
    counts = np.array([(len(lines(path)), sum(x["sure"] for x in own)) for path, own in zip(tests, found, strict=True)])
    numbered = [x | {"image_id": number} for number, own in enumerate(found) for x in own]
    above = coco_ap(tests, [x for x in numbered if x["sure"]])["ap50"]
    count_error = float(np.abs(counts[:, 0] - counts[:, 1]).sum() / counts[:, 0].sum())
    return coco_ap(tests, numbered) | {"ap50_above_mark": above, "count_error": count_error}


def mistakes(path: Path, found: list[Result]) -> int:
    """Misses and false finds."""
    (true, true_ids), sure = truth(path), [x for x in found if x["sure"]]
    boxes, ids = np.reshape([x["bbox"] for x in sure], (-1, 4)), np.array([x["category_id"] for x in sure])
    return len(true) + len(sure) - 2 * int((matched(true, true_ids, boxes, ids) >= 0).sum())


class Bench:
    def __init__(self, work: Path) -> None:
        self.work = work

    def once(self, name: str, step: Callable[..., Any], *arguments: Any) -> Any:
        path = self.work / f"{name}.json"
        if not path.exists():
            path.write_text(json.dumps(step(*arguments)))
            print(name, path.read_text()[:500], flush=True)
        return json.loads(path.read_text())

    def learn(
        self, folder: Path, store: str, chosen: Sequence[Path], only: Collection[str] = (), *options: str
    ) -> Result:
        """From a copy of these pictures, with the boxes of `only` some classes, if any are given."""
        copy, classes = self.work / "pictures" / folder.name, names(folder)
        shutil.rmtree(copy, ignore_errors=True)
        for part in ("images", "labels"):
            (copy / part).mkdir(parents=True)
        (copy / "data.yaml").write_text(f"names: [{', '.join(classes)}]\n")
        for path in chosen:
            shutil.copy(path, copy / "images")
            kept = [line for line in lines(path) if not only or classes[int(line.split()[0])] in only]
            (copy / "labels" / f"{path.stem}.txt").write_text("\n".join(kept))
        words = ["--task-dir", copy, "--store", self.work / store, "--memory-budget", "700MiB", "--json", *options]
        result, spent = costs([*EDGE_SECL, "learn", *words])
        (task,) = edge_secl.status(self.work / store)["tasks"]
        return {
            "view": f"{result['view']['width']}x{result['view']['height']}",
            "cpu_seconds": spent,
            "peak_mib": result["peak_mib"],
            "planned_mib": result["plan"]["peak_mib"],
            "task_mb": task["bytes"] / 1e6,
            "filters": result["filters"],
        }

    def found(self, folder: Path, store: str) -> list[list[Result]]:
        return self.once(f"{store}-found", answered, self.work / store, folder, pictures(folder, "test"))

    def whole(self, folder: Path) -> Result:
        learned = self.once(f"{folder.name}-learn", self.learn, folder, folder.name, pictures(folder, "train"))
        found = self.found(folder, folder.name)
        return learned | self.once(f"{folder.name}-scored", scored, pictures(folder, "test"), found)

    def evaluated(self, folder: Path) -> Result:
        result = edge_secl.evaluate(folder, self.work / folder.name)
        return {key: result[key] for key in ("images", "ap50", "ap", "precision", "recall", "count_error")}

    def graph(self, folder: Path) -> Result:
        """The exported file in bare onnxruntime against `predict`, and an answer's processor time over its trunk's."""
        return graph_figures(self.work / folder.name, pictures(folder, "test")[:TIMED], self.work / "exported.onnx")

    def five(self, folder: Path) -> Result:
        store, train = f"{folder.name}-five", pictures(folder, "train")
        learned = self.once(f"{store}-learn", self.learn, folder, store, train[:: len(train) // FEW][:FEW])
        return learned | scored(pictures(folder, "test"), self.found(folder, store))

    def extended(self, folder: Path) -> Result:
        """One class from twenty pictures, then the others from the ten that are left."""
        store, train, tests = f"{folder.name}-extended", pictures(folder, "train"), pictures(folder, "test")
        new, others = train[1 :: len(train) // NEW][:NEW], set(names(folder)) - {FIRST_CLASS}
        self.once(f"{store}-first", self.learn, folder, store, [x for x in train if x not in new], [FIRST_CLASS])
        before = self.once(f"{store}-before", answered, self.work / store, folder, tests)
        learned = self.once(f"{store}-learn", self.learn, folder, store, new, others, "--extend")
        after, first = self.found(folder, store), names(folder).index(FIRST_CLASS)
        same = before == [[x for x in own if x["category_id"] == first] for own in after]
        return learned | scored(tests, after) | {"old_scores_same": same}

    def taught(self, folder: Path) -> Result:
        """The first ten test pictures that have mistakes are taught, each with its true boxes."""
        store, tests, classes = self.work / f"{folder.name}-taught", pictures(folder, "test"), names(folder)
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(self.work / folder.name, store)
        before, teacher, refused = self.found(folder, folder.name), edge_secl.Teacher(store), 0
        chosen = [i for i, path in enumerate(tests) if mistakes(path, before[i])][:TAUGHT]
        started = time.process_time()
        for i in chosen:
            boxes = [(classes[class_id], box) for box, class_id in zip(*truth(tests[i]), strict=True)]
            try:
                teacher.teach(tests[i], folder.name, boxes=boxes)
            except edge_secl.HarmError:
                refused += 1
        seconds, after = (time.process_time() - started) / len(chosen), answered(store, folder, tests)
        others = [i for i in range(len(tests)) if i not in chosen]
        result: Result = {"pictures": len(chosen), "refused": refused, "cpu_seconds_a_lesson": seconds}
        for when, found in (("before", before), ("after", after)):
            result[f"mistakes_{when}"] = sum(mistakes(tests[i], found[i]) for i in chosen)
            result[f"others_mistakes_{when}"] = sum(mistakes(tests[i], found[i]) for i in others)
            result[f"others_ap50_{when}"] = scored([tests[i] for i in others], [found[i] for i in others])["ap50"]
        result["task_mb"] = edge_secl.status(store)["tasks"][0]["bytes"] / 1e6
        return result | {
            "answer_over_trunk": graph_figures(store, tests[:2], self.work / "exported.onnx")["answer_over_trunk"]
        }

    def peer(self, python: Path, folder: Path, ours: Result) -> Result:
        script, seconds = Path(__file__).with_name("faster_rcnn.py"), PEER_TIMES * ours["cpu_seconds"]
        result, _ = costs([python, script, download("resnet18"), folder, *ours["view"].split("x"), seconds])
        found = result.pop("found")
        return result | coco_ap(pictures(folder, "test"), found)


def graph_figures(store: Path, tests: Sequence[Path], file: Path) -> Result:
    file.unlink(missing_ok=True)
    costs([*EDGE_SECL, "export", "--store", store, "--output", file, "--json"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, predictor = onnxruntime.InferenceSession(file, options), Predictor(store, threads=1)
    (view,), ratios, apart = predictor.views_for(None), [], 0.0
    for path in tests:
        with Image.open(path) as opened:
            image = opened.convert("RGB")
        pixels = load_pixels(path, view.framing)[None]
        scores, boxes, ids = (batch[0] for batch in session.run(None, {"image": pixels}))
        objects = vars(predictor.predict(path))["objects"]
        if [x["class_id"] for x in objects] != ids[scores >= 0.5].tolist():
            raise SystemExit(f"The exported file finds other objects in {path} than `predict` does.")
        given = np.reshape([[x[key] for key in SIDES] for x in objects], (-1, 4))
        apart = max(apart, float(np.abs(given - boxes[scores >= 0.5] * (image.size * 2)).max(initial=0)))
        times = [time.process_time()]
        view.shared(pixels)
        times.append(time.process_time())
        predictor.predict(image)
        ratios.append((time.process_time() - times[1]) / (times[1] - times[0]))
    return {"most_pixels_apart": apart, "answer_over_trunk": median(ratios)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stream", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--peer", nargs="+", metavar=("PYTHON", "SET"), help="and the sets to run it on")
    parser.add_argument("--only", nargs="*", choices=("eval", *STEPS), default=("eval", *STEPS), metavar="STEP")
    parser.add_argument("--out", type=Path, default=Path("benchmark.json"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    bench, folders = Bench(args.work), task_folders(args.stream)
    sets = {folder.name: bench.whole(folder) for folder in folders}
    steps = {"eval": bench.evaluated} | {name: getattr(bench, name) for name in STEPS}
    for step in args.only:
        for folder in folders:
            if folder.name in {"five": FROM_FIVE, "extended": (EXTENDED,)}.get(step, sets):
                sets[folder.name][step] = bench.once(f"{folder.name}-{step}", steps[step], folder)
    for name in args.peer[1:] if args.peer else ():
        sets[name]["peer"] = bench.once(f"{name}-peer", bench.peer, Path(args.peer[0]), args.stream / name, sets[name])
    means = {key: mean(row[key] for row in sets.values()) for key in ("ap50", "ap", "ap50_above_mark")}
    print(json.dumps(means))
    write_results(args.out, {"mean": means, "sets": sets})


if __name__ == "__main__":
    main()
