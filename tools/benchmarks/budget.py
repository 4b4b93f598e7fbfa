"""Is the budget a bound? A seeded sweep over classes, sizes, trunks, kinds, methods and a store's history.

Each case is first run with no memory to spare, which makes it name the smallest budget that works, and then with that
budget. Some cases take the budget that is named for a block instead. The peak is measured from outside. A sweep that
was stopped goes on where it was, as long as --work is the same, and several may share the cases.
"""

import argparse
import json
import random
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from tools.benchmarks.budget_inputs import HISTORIES, Inputs
from tools.measure import EDGE_SECL, measure, write_results

# No option of the product says how full the disk is.
SHORT_OF_DISK = (
    sys.executable,
    "-c",
    "import shutil; usage = shutil.disk_usage; shutil.disk_usage = lambda path: usage(path)._replace(free=1); "
    "from edge_secl.__main__ import main; main()",
)
MOST_PIXELS = 2_500_000  # that the trunk is given in one case, to keep it short


@dataclass(frozen=True)
class Case:
    history: str = "none"  # a key of `HISTORIES`; its first task is called `old`
    verb: str = "learn"  # or replace, extend, teach
    classes: int = 2
    images: int = 3  # of each class
    options: tuple[str, ...] = ()
    large: str | None = None  # the name of a large picture among them
    short_of_disk: bool = False
    block: bool = False  # at the budget that is named for a block


# Hard cases, with which every sweep begins.
KNOWN = (
    Case("extended", "extend"),
    Case("wide", "extend"),
    Case(classes=1000, images=2, options=("--size", "32")),
    Case("two", large="9000x6000.png", short_of_disk=True),
    Case(images=2, options=("--size", "1024")),
    Case(options=("--method", "sparsegrow", "--epochs", "1")),
)


def drawn(number: int, seed: int) -> Case:
    if number < len(KNOWN):
        return KNOWN[number]
    rng = random.Random(f"{seed} {number}")

    def pick(weights: dict[Any, int]) -> Any:
        return rng.choices(list(weights), list(weights.values()))[0]

    family = pick({"classes": 48, "lesson": 27, "defect": 13, "network": 7, "block": 5})
    large = pick({None: 17, "4000x3000.jpg": 1, "4000x3000.png": 1, "9000x6000.png": 1})
    common = {"large": large, "short_of_disk": rng.random() < 0.15}
    if family == "lesson":
        history = pick({"two": 3, "extended": 2, "wide": 2, "defect": 2, "dinov2": 1})
        classes = 1 if history == "defect" else pick({1: 2, 3: 2, 30: 1})
        return Case(history, pick({"extend": 1, "teach": 1}), classes, pick({1: 1, 4: 2, 12: 1}), **common)
    if family == "network":
        method = pick({"sparsegrow": 2, "secl-soft": 1, "secl": 1})
        words = ("--method", method, "--trunk", pick({"cnn": 1, "cnn-small": 2}), "--size", pick({"32": 3, "64": 1}))
        history = "sparsegrow" if method == "sparsegrow" and rng.random() < 0.5 else "none"
        options = ("--epochs", "1", *(words if history == "none" else ()))
        return Case(history, "learn", pick({2: 2, 10: 1}), 6, options, **common)

    history = pick({"none": 5, "two": 4, "extended": 1, "wide": 1, "defect": 1, "dinov2": 1})
    trunk = pick({"resnet18": 12, "resnet50": 2, "dinov2": 3, "onnx": 2})
    width, height = pick({(32, 32): 4, (64, 64): 5, (128, 128): 4, (224, 224): 2, (320, 96): 1, (512, 512): 1})
    if family == "defect":
        width, height = max(width, 64), max(height, 64)
    options = ("--trunk", trunk, "--size", f"{width}x{height}")
    varied = pick({(): 8, ("--flip",): 1, ("--vary", "rotate,light"): 1}) if width < 512 else ()
    cost = width * height * (1 if trunk in ("resnet18", "onnx") else 3) * (1, 2, 7)[len(varied)]
    most = max(4, MOST_PIXELS // cost // 2)
    if family == "defect":
        images = min(most, pick({5: 1, 20: 1, 100: 1}))
        return Case(history, "learn", 1, images, (*options, *varied, "--kind", "defect"), **common)
    if family == "block":
        options = ("--trunk", trunk, "--size", pick({"64": 2, "128": 1}), "--epochs", "1")
        return Case(history, "learn", 2, 20, options, block=True, **common)
    classes = min(most // 2, pick({2: 4, 5: 3, 30: 2, 200: 2}))
    images = max(2, min(most // classes, pick({2: 1, 6: 1, 40: 1, 200: 1})))
    verb = "replace" if history in ("two", "extended", "wide") and rng.random() < 0.3 else "learn"
    return Case(history, verb, classes, images, (*options, *varied), **common)


def command(case: Case, inputs: Inputs, store: Path) -> list[object]:
    good_parts = "defect" in case.options or (case.history == "defect" and case.verb != "learn")
    folder = inputs.folder(case.classes, case.images, case.large, "good" if good_parts else None)
    program = [*(SHORT_OF_DISK if case.short_of_disk else EDGE_SECL)]
    if case.verb == "teach":
        first = min(folder.iterdir())
        return [*program, "teach", first, "--task", "old", "--label", first.name, "--new", "--store", store, "--json"]
    name = ["--name", "new"] if case.verb == "learn" else ["--name", "old", f"--{case.verb}"]
    options = [inputs.onnx_trunk() if word == "onnx" else word for word in case.options]
    return [*program, "learn", "--task-dir", folder, *name, *options, "--device", "cpu", "--store", store, "--json"]


def run(case: Case, inputs: Inputs, store: Path) -> dict[str, Any]:
    """`store` is made, and left behind."""
    if HISTORIES[case.history]:
        shutil.copytree(inputs.history(case.history), store)
    words = command(case, inputs, store)
    refused = measure([*words, "--memory-budget", "1MiB"], 0.1, check=False)
    if refused.code != 3 or not (named := re.search(r"--memory-budget (\d+)MiB", refused.errors)):
        return {"code": refused.code, "error": refused.errors[-500:], "kept": False}
    if case.block:
        shown = measure([*words, "--memory-budget", f"{named[1]}MiB", "--dry-run"], 0.1, check=False)
        named = re.search(r"those need (\d+) MiB", shown.output) or named
    budget = int(named[1])
    # The kernel keeps the peak of one process. Only the sum with a child, which trains, must be sampled often.
    interval = 0.01 if case.block or "--epochs" in case.options else 0.05
    done = measure([*words, "--memory-budget", f"{budget}MiB"], interval, check=False)
    found = {"code": done.code, "budget_mib": budget, "peak_mib": done.peak_mib}
    if done.code:
        return found | {"error": done.errors[-500:], "kept": False}
    result = json.loads(done.output)
    planned = result["plan"]["phases"] if "plan" in result else {}
    return found | {
        "kept": done.peak_mib <= budget and not result["skipped"],
        "stepped_down": any("ran short" in warning for warning in result["warnings"]),
        "phases": {x["name"]: [x["peak_mib"], planned.get(x["name"])] for x in result.get("phases", ())},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the inputs, and the runs so far")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="run these cases alone, and show their phases")
    parser.add_argument("--out", type=Path, help="write the results here, as JSON")
    options = parser.parse_args()
    inputs, numbers = Inputs(options.work), options.only or range(options.runs)
    saved = {number: options.work / f"run-{options.seed}-{number}.json" for number in numbers}
    for number, path in saved.items():
        with suppress(Timeout), FileLock(f"{path}.lock", timeout=0), TemporaryDirectory(dir=options.work) as scratch:
            if options.only or not path.exists():
                case = drawn(number, options.seed)
                row = {"number": number, **asdict(case), **run(case, inputs, Path(scratch, "store"))}
                path.write_text(json.dumps(row))
                print(json.dumps(row), flush=True)
    rows = [json.loads(path.read_text()) for path in saved.values() if path.exists()]
    shares = sorted(row["peak_mib"] / row["budget_mib"] for row in rows if row["code"] == 0)
    summary = {
        "runs": len(rows),
        "failed": sum(row["code"] != 0 for row in rows),
        "not_kept": [row["number"] for row in rows if not row["kept"]],
        "stepped_down": sum(row.get("stepped_down", False) for row in rows),
        "peak_over_budget": {"least": shares[0], "median": shares[len(shares) // 2], "most": shares[-1]},
    }
    print(json.dumps(summary))
    if options.out:
        write_results(options.out, {"seed": options.seed, **summary, "cases": [_line(row) for row in rows]})


def _line(row: dict[str, Any]) -> str:
    flags = [name for name in ("short_of_disk", "block") if row[name]]
    words = [row["verb"], f"{row['classes']}x{row['images']}", *row["options"], row["large"] or "", *flags]
    outcome = f"{row['peak_mib']:.0f} / {row['budget_mib']} MiB" if row["code"] == 0 else f"exit {row['code']}"
    return f"after {row['history']}: {' '.join(filter(None, words))}: {outcome}"


if __name__ == "__main__":
    main()
