"""Ten minutes on a GPU: its tests, time and memory against the plan, the speed-up over fine-tuning, and the answers
of each kind of task on each provider, in fp32 and fp16, against the CPU's.

Run it in a checkout, with the machine's own Python. It installs nothing and uses no network. Standard output is a
report in Markdown, which names what was skipped. The exit code is 1 if something that ran failed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TO_LEARN = ("numpy", "onnx", "onnxruntime", "PIL", "psutil", "safetensors", "filelock")
TO_TEST = (*TO_LEARN, "torch", "pytest", "hypothesis")
SMALL_BOARD = "1800MiB"  # about what a 4 GB Orin Nano can spare
FINE_TUNING = "fine-tuning"
KINDS = ("classes", "defect", "objects")
ON_GPU = ("cuda", "cuda-fp16", "tensorrt", "tensorrt-fp16")  # TensorRT comes last, since its engines take minutes
MOST_DIFFERENT = 0.1  # the share of answers that may differ from the CPU's: a borderline picture may go either way


@dataclass
class Report:
    deadline: float
    sections: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def can(self, what: str, modules: Sequence[str]) -> bool:
        missing = [name for name in modules if not find_spec(name)]
        if missing:
            self.skipped.append(f"{what}: no {', '.join(missing)}")
        return not missing

    def run(self, what: str, *words: object) -> str | None:
        """The output of Python with these arguments, or None if it failed or ran out of time."""
        print(f"{what} ...", file=sys.stderr)
        paths = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
        try:
            done = subprocess.run(
                [sys.executable, *map(str, words)],
                capture_output=True,
                text=True,
                cwd=ROOT,
                env=os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
                timeout=max(0, self.deadline - time.monotonic()),
            )
        except subprocess.TimeoutExpired:
            self.skipped.append(f"{what}: out of time")
            return None
        if done.returncode:
            ending = "\n".join((done.stdout + done.stderr).splitlines()[-25:])
            self.failed.append(f"{what}, with exit code {done.returncode}:\n\n```\n{ending}\n```")
            return None
        return done.stdout

    def step(self, what: str, name: str, **arguments: Any) -> dict[str, Any] | None:
        """A function of `gpu_steps`, in a process of its own."""
        output = self.run(what, "-m", "tools.checks.gpu_steps", name, json.dumps(arguments, default=str))
        return None if output is None else json.loads(output.splitlines()[-1])

    def table(self, title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        lines = [columns, ["---"] * len(columns), *rows]
        if len(lines) > 2:
            self.sections.append(f"## {title}\n\n" + "\n".join(f"| {' | '.join(map(str, x))} |" for x in lines))

    def __str__(self) -> str:
        lists = {"Skipped": self.skipped, "Failed": self.failed}
        ends = [f"## {title}\n\n" + "\n".join(f"- {item}" for item in items) for title, items in lists.items() if items]
        return "\n\n".join([*self.sections, *ends])


def run_tests(report: Report) -> None:
    """Only the files with a GPU test are collected: the others import what such a machine lacks."""
    if not report.can("The GPU tests", TO_TEST):
        return
    files = [path for path in sorted((ROOT / "tests").rglob("test_*.py")) if "mark.gpu" in path.read_text("utf-8")]
    output = report.run("The GPU tests", "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *files)
    if output:
        lines = output.splitlines()
        report.sections.append(f"## GPU tests\n\n{lines[-1]}")
        report.skipped += [f"GPU tests {line.partition(' ')[2]}" for line in lines if line.startswith("SKIPPED")]


def measure_start_up(report: Report) -> set[str]:
    """Returns the libraries in which CUDA works."""
    working, rows = set(), []
    for library in ("torch", "onnxruntime"):
        what = f"CUDA in {library}"
        found = report.step(what, f"start_{library}") if report.can(what, [library]) else None
        if found and "lacks" in found:
            report.skipped.append(f"{what}: {found['lacks']}")
        elif found:
            working.add(library)
            rows += found["rows"]
    report.table("CUDA's start-up", ("Cost", "Allowed MiB", "Measured MiB"), rows)
    return working


def learn_stream(
    report: Report, inputs: dict[str, Any], ways: dict[str, dict[str, str]], tuning_on: str | None, scratch: Path
) -> list[dict[str, Any]]:
    """A task goes every way before the next begins, so that a run cut short still compares like with like."""
    runs = []
    for folder in map(Path, inputs["folders"]):
        for number, (way, options) in enumerate(ways.items()):
            started, store = time.monotonic(), scratch / f"store-{number}"
            arguments = {"folder": folder, "store": store, **inputs["options"], **options}
            if found := report.step(f"{folder.name}, {way}", "learn", **arguments):
                runs.append(found | {"task": folder.name, "way": way, "wall": time.monotonic() - started})
        if tuning_on:
            started, flags = time.monotonic(), [f"--{key}={value}" for key, value in inputs["options"].items()]
            words = ("-m", "tools.finetune", folder, f"--device={tuning_on}", *flags)
            if output := report.run(f"{folder.name}, {FINE_TUNING}", *words):
                way = f"{FINE_TUNING} on {tuning_on}"
                runs.append(json.loads(output) | {"task": folder.name, "way": way, "wall": time.monotonic() - started})
    return runs


def add_tables(report: Report, runs: list[dict[str, Any]]) -> None:
    seconds = {(run["task"], run["way"]): run["wall"] - run["test_seconds"] for run in runs}
    baseline = {task: taken for (task, way), taken in seconds.items() if way.startswith(FINE_TUNING)}
    phases, speeds = [], []
    for run in runs:
        task, way, plan = run["task"], run["way"], run.get("plan", {})
        for phase in run.get("phases", ()):
            allowed, measured = plan["phases"].get(phase["name"]), round(phase["peak_mib"])
            verdict = "over" if allowed and measured > allowed else ""
            phases.append((task, way, phase["name"], f"{phase['seconds']:.2f}", allowed or "-", measured, verdict))
        taken = seconds[task, way]
        speed_up = f"{baseline[task] / taken:.1f}" if task in baseline else "-"
        where = (plan.get("frozen_on") or "-", plan["device"] if plan and plan["trains"] != "nothing" else "-")
        speeds.append((task, way, *where, f"{100 * run['accuracy']:.1f}", f"{taken:.1f}", speed_up))
    report.table("By phase", ("Task", "Run", "Phase", "Seconds", "Allowed MiB", "Measured MiB", ""), phases)
    columns = ("Task", "Run", "Frozen pass on", "Trained on", "Accuracy", "Seconds", "Speed-up")
    report.table("Against fine-tuning, start-up included", columns, speeds)


def learn_kinds(report: Report, kinds: Sequence[str], options: dict[str, Any], scratch: Path) -> dict[str, Path]:
    """Returns a folder for each kind that was learned, which holds its pictures and its store."""
    folders, rows = {}, []
    for kind in kinds:
        what = f"A task of the kind {kind}"
        if kind == "objects" and not report.can(what, ["torch"]):
            continue
        if found := report.step(what, "learn_kind", kind=kind, folder=scratch / kind, **options):
            plan, folders[kind] = found["plan"], scratch / kind
            report.skipped += found["skipped"]
            where = plan["frozen_on"], "-" if plan["trains"] == "nothing" else plan["device"]
            memory = plan["peak_mib"], round(found["peak_mib"]), "over" if found["peak_mib"] > plan["peak_mib"] else ""
            rows.append((kind, found["trunk"], *where, f"{found['seconds']:.1f}", *memory))
    columns = ("Kind", "Trunk", "Frozen pass on", "Trained on", "Seconds", "Allowed MiB", "Measured MiB", "")
    report.table("Learning each kind", columns, rows)
    return folders


def compare_answers(report: Report, folders: dict[str, Path], providers: Sequence[str]) -> None:
    """Each provider's answers against the CPU's."""
    expected, rows = {}, []
    for provider, (kind, folder) in product(("cpu", *providers), folders.items()):
        what = f"The kind {kind} on {provider}"
        found = report.step(what, "answer", folder=folder, provider=provider)
        if found and "lacks" in found:
            report.skipped.append(f"{what}: {found['lacks']}")
        elif found:
            if provider == "cpu":
                expected[kind] = found["answers"]
            pairs = list(zip(expected.get(kind, ()), found["answers"], strict=False))
            different = sum(a["outcome"] != b["outcome"] for a, b in pairs)
            change = max((abs(a["score"] - b["score"]) for a, b in pairs), default=0)
            figures = f"{different} of {len(pairs)}", f"{change:.1e}", f"{found['milliseconds']:.1f}"
            rows.append((kind, provider, *figures, "overflowed, so in fp32" if found["overflowed"] else ""))
            if different > MOST_DIFFERENT * len(pairs):
                report.failed.append(f"{what}: {different} of {len(pairs)} answers differ from the CPU's")
    columns = ("Kind", "Provider", "Answers that differ", "Largest change of a score", "Milliseconds", "")
    report.table("Answering, against the CPU", columns, rows)


def benchmark(report: Report, args: argparse.Namespace, scratch: Path) -> None:
    working = measure_start_up(report)
    if args.device == "cuda" and not working:
        report.failed.append("--device cuda: CUDA works in neither library. Run `edge-secl doctor`.")
        return
    arguments = {name: vars(args)[name] for name in ("stream", "trunk", "size", "tasks", "images")}
    inputs = report.step("The images and weights", "prepare", scratch=scratch, **arguments)
    if not inputs:
        return
    report.sections.insert(0, inputs["description"])
    report.skipped += inputs["skipped"]
    ways, on_gpu = {}, set() if args.device == "cpu" else working
    if on_gpu:
        ways[f"cuda in {args.memory_budget}"] = {"device": "cuda", "memory_budget": args.memory_budget}
    if "onnxruntime" in on_gpu:
        ways[f"auto in {SMALL_BOARD}"] = {"device": "auto", "memory_budget": SMALL_BOARD}
    ways["cpu"] = {"device": "cpu", "memory_budget": args.memory_budget}
    tuning_on = None
    if report.can("Fine-tuning, and the training of blocks", ["torch"]):
        tuning_on = "cuda" if "torch" in on_gpu else "cpu"
    add_tables(report, learn_stream(report, inputs, ways, tuning_on, scratch))

    options = {"trunk": inputs["options"]["trunk"], "size": args.size, "memory_budget": args.memory_budget}
    folders = learn_kinds(report, args.kinds, options | {"device": "cuda" if on_gpu else "cpu"}, scratch)
    if folders and "onnxruntime" not in on_gpu:
        report.skipped.append("Answering on a GPU. `cpu-fp16` tries the graph for fp16, but none of a GPU's kernels")
    compare_answers(report, folders, ON_GPU if "onnxruntime" in on_gpu else ["cpu-fp16"])


def main() -> None:
    def absolute(text: str) -> Path:
        return Path(text).expanduser().resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stream", nargs="?", type=absolute, help="a folder of task folders, each with a test split")
    parser.add_argument("--trunk", type=absolute, help="ResNet-18's weights, from `edge-secl fetch-trunk`")
    parser.add_argument("--device", choices=("auto", "cuda", "cpu"), default="auto", help="cuda fails without a GPU")
    parser.add_argument("--memory-budget", default="4GiB")
    parser.add_argument("--minutes", type=float, default=9, help="what is not done by then is skipped")
    parser.add_argument("--size", type=int, help="by default 128 for the stream, and each kind's own")
    parser.add_argument("--kinds", nargs="*", choices=KINDS, default=KINDS, help="to learn and to answer with")
    parser.add_argument("--tasks", type=int, help="learn only the first so many")
    parser.add_argument("--images", type=int, default=200, help="to draw for each class, where no stream is given")
    args = parser.parse_args()

    report = Report(time.monotonic() + 60 * args.minutes)
    run_tests(report)
    if report.can("Every measurement", TO_LEARN):
        with tempfile.TemporaryDirectory(dir=".", prefix=".benchmark-") as scratch:  # /tmp may be RAM on a board
            benchmark(report, args, Path(scratch).resolve())
    print(report)
    sys.exit(1 if report.failed else 0)


if __name__ == "__main__":
    main()
