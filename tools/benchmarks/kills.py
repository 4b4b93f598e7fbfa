"""Kill changes to a store, and check each time that the old version or the new one is left, whole.

A kill is cheap here: the trunk is tiny, and each change runs in a fork of this process. Four kills in five are aimed
at a random one of the change's writes, renames and removals, and the rest fall anywhere in it. With `--lessons` the
changes are those that give, take back, fold and merge lessons, in a store that has some open.
"""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import save_file

import edge_secl
from edge_secl.data.images import synthetic
from edge_secl.inference.predictor import Predictor
from edge_secl.kinds import ledger
from edge_secl.store import Store, retention
from edge_secl.store.tensors import StoredTensor, tensors_in
from edge_secl.trunks.resnet import random_resnet18
from tools.measure import write_results

FORMAT_1 = Path(__file__).parents[2] / "tests" / "fixtures" / "store-1"
IMAGE = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
Change = Callable[[Path], Any]
Answers = dict[str, dict[str, float]]


@dataclass(frozen=True)
class State:
    answers: Answers
    lessons: list[tuple[Any, ...]]  # what `lessons` lists, but for the time and the id, which differ from run to run
    names: list[str]  # of the approved versions


@dataclass(frozen=True)
class Case:
    store: Path
    change: Change
    old: State
    new: State
    steps: int  # writes, renames and removals
    seconds: float


def changes(scratch: Path) -> dict[str, tuple[Path, Change]]:
    """Each with the store that it starts from: one with two views, or one of format 1."""
    tasks = {name: synthetic.write_task(scratch / name, name, 5, 1) for name in synthetic.TASKS}
    save_file(random_resnet18(np.random.default_rng(0), width=2), trunk := scratch / "trunk.safetensors")
    photo = next(tasks["lamps"].glob("test/green/*"))

    def learn(name: str, size: int, **options: Any) -> Change:
        return lambda store: edge_secl.learn(tasks[name], store, size=size, head="gaussian", device="cpu", **options)

    def teach(store: Path) -> None:
        edge_secl.Teacher(store).teach(photo, "lamps", "red")

    views, other = scratch / "views", scratch / "other"
    for name, size in (("lamps", 32), ("fasteners", 32), ("gears", 24)):
        learn(name, size, trunk=trunk)(views)
    shutil.copytree(views, other)
    learn("plates", 16)(other)
    teach(other)
    return {
        "learn, in a view that is there": (views, learn("plates", 24)),
        "learn, in a new view": (views, learn("plates", 16)),
        "learn --replace, into another view": (views, learn("fasteners", 24, replace=True)),
        "teach": (views, teach),
        "merge, a task and its view": (views, lambda store: edge_secl.merge(other, "plates", store)),
        "merge, a lesson": (views, lambda store: edge_secl.merge(other, "lamps", store)),
        "forget, a task and its view": (views, lambda store: edge_secl.forget("gears", store)),
        "forget --class": (views, lambda store: edge_secl.forget("lamps", store, label="red")),
        "format 1: learn, in a new view": (FORMAT_1, learn("plates", 16)),
        "format 1: teach": (FORMAT_1, teach),
    }


def changes_of_lessons(scratch: Path) -> dict[str, tuple[Path, Change]]:
    """The store has an approved version and three open lessons. Two copies of it have each gone their own way."""
    lamps, store = synthetic.write_task(scratch / "lamps", "lamps", 5, 6), scratch / "taught"
    save_file(random_resnet18(np.random.default_rng(0), width=2), trunk := scratch / "trunk.safetensors")
    for folder in (lamps, synthetic.write_task(scratch / "gears", "gears", 5, 1)):
        edge_secl.learn(folder, store, trunk=trunk, size=32, head="gaussian", device="cpu")
    photos = sorted(lamps.glob("test/green/*"))

    def teach(photo: int, label: str = "red") -> Change:
        return lambda store: edge_secl.Teacher(store).teach(photos[photo], "lamps", label, id=f"{label}-{photo}")

    def teach_past_the_bound(store: Path) -> None:
        retention.FEWEST_OPEN, retention.MOST_OPEN = 2, 3  # in the fork alone
        teach(3)(store)

    edge_secl.approve("first", store)
    for photo in range(3):
        teach(photo)(store)
    undoing, approving = (shutil.copytree(store, scratch / name) for name in ("undoing", "approving"))
    teach(4)(undoing)
    edge_secl.undo("red-0", undoing)
    teach(5)(approving)
    edge_secl.approve("second", approving)
    return {
        "teach --id": (store, teach(3)),
        "teach, under another label": (store, teach(1, "green")),
        "teach, which folds the oldest in": (store, teach_past_the_bound),
        "undo": (store, lambda store: edge_secl.undo(["red-0", "red-2"], store)),
        "approve": (store, lambda store: edge_secl.approve("second", store)),
        "merge, an open lesson and an undo": (store, lambda store: edge_secl.merge(undoing, "lamps", store)),
        "merge, folded lessons": (undoing, lambda store: edge_secl.merge(approving, "lamps", store)),
        "rollback NAME": (store, lambda store: edge_secl.rollback("first", store)),
    }


def run_forked(change: Change, store: Path, at_step: Callable[[int], None]) -> int:
    """Returns the exit code. `at_step` is called with 0 at the start, and before each step with its number."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    steps = 0

    def audit(event: str, details: tuple[Any, ...]) -> None:
        nonlocal steps
        if event in ("os.rename", "os.remove") or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)):
            steps += 1
            at_step(steps)

    try:
        sys.addaudithook(audit)
        at_step(0)
        change(store)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def rehearsed(store: Path, change: Change, copy: Path) -> Case:
    reading, writing = os.pipe()
    began = time.monotonic()
    assert run_forked(change, fresh(store, copy), lambda _: os.write(writing, b".")) == 0  # type: ignore[arg-type]
    seconds, steps = time.monotonic() - began, len(os.read(reading, 1 << 16)) - 1
    os.close(reading)
    os.close(writing)
    case = Case(store, change, state(store), state(copy), steps, seconds)
    assert case.old != case.new, "nothing would tell the versions apart"
    return case


def kill(case: Case, copy: Path, rng: random.Random) -> bool:
    """False if the change ended first. An alarm that nothing handles ends a process as abruptly as SIGKILL."""
    aimed = rng.random() < 0.8
    step = rng.randint(1, case.steps) if aimed else 0
    delay = rng.choice([0, rng.uniform(0, 0.003)]) if aimed else rng.uniform(0, case.seconds)

    def at_step(number: int) -> None:
        if number == step and delay:
            signal.setitimer(signal.ITIMER_REAL, delay)
        elif number == step:
            os.kill(os.getpid(), signal.SIGKILL)

    code = run_forked(case.change, fresh(case.store, copy), at_step)
    assert code in (0, -signal.SIGKILL, -signal.SIGALRM), f"the change failed by itself, with {code}"
    return code != 0


def check(case: Case, store: Path) -> str:
    """What the kill left. Raises if anything is lost, or if the next command does not tidy up."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    for path in store.glob("*.onnx"):
        onnxruntime.InferenceSession(path, options)
    is_old = (store / "store.json").read_bytes() == (case.store / "store.json").read_bytes()
    kept = {x for x in tensors_in([v.contents for v in Store(store).versions()]) if isinstance(x, StoredTensor)}
    assert all(tensor.is_sound() for tensor in kept), "a tensor is lost"
    left, cut_short = exported(store), any(store.rglob("*.partial"))
    assert not is_old or left == exported(case.store), "an ONNX file changed before the commit"

    Store(store).repair()
    with Store(store).writing():
        pass
    names = {model.file for model in Store(store).contents().models}
    assert {path.name for path in store.iterdir()} == {"store.json", "lock", "tensors", *names}, "files are left over"
    assert set(store.glob("tensors/*")) == {tensor.path for tensor in kept}, "tensors are left over"
    from_files = {task: found for name in names for task, found in answers(store / name).items()}
    wanted = case.old if is_old else case.new
    assert from_files == wanted.answers, "the ONNX files answer as neither version"
    assert state(store) == wanted, "the answers, lessons or names are of neither version"
    if is_old:
        return "old version, killed while writing" if cut_short else "old version"
    return "new version" if left == exported(store) else "new version, ONNX files repaired"


def state(store: Path) -> State:
    tasks = Store(store).contents().tasks
    lessons = [(task.name, x.label, x.names, x.added is not None) for task in tasks for x in ledger.counted(task)]
    return State(answers(store), lessons, [version.name for version in Store(store).versions() if version.name])


def answers(store: Path) -> Answers:
    predictor = Predictor(store, threads=1)
    return {task: predictor.predict(IMAGE, task).probabilities for task in predictor.tasks}


def exported(store: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in store.glob("*.onnx")}


def fresh(store: Path, copy: Path) -> Path:
    shutil.rmtree(copy, ignore_errors=True)
    return shutil.copytree(store, copy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--lessons", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("results/kills.json"))
    args = parser.parse_args()
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        copy, starts = Path(scratch, "killed"), (changes_of_lessons if args.lessons else changes)(Path(scratch))
        cases = {name: rehearsed(*start, copy) for name, start in starts.items()}
        outcomes: dict[str, Counter[str]] = {name: Counter() for name in cases}
        for i in range(args.kills):
            name = list(cases)[i % len(cases)]
            while not kill(cases[name], copy, rng):
                pass
            outcomes[name][check(cases[name], copy)] += 1
    total = dict(sum(outcomes.values(), Counter()))
    print(f"Nothing was lost in {args.kills} kills: {total}")
    write_results(args.out, {"kills": args.kills, "outcomes": total, "by_change": outcomes})


if __name__ == "__main__":
    main()
