"""`demo`: tasks of synthetic parts learned in turn, each with its training images deleted afterwards."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from edge_secl.api.evaluation import evaluate
from edge_secl.api.learning import learn
from edge_secl.core.progress import Progress
from edge_secl.data import synthetic
from edge_secl.errors import InputError
from edge_secl.inference.predictor import Predictor
from edge_secl.learning.results import Learned


@dataclass(frozen=True)
class Step:
    learned: Learned
    accuracy: list[float]  # on the test images of each task so far
    first_unchanged: bool


def run_demo(
    keep: Path | None, trunk: str | None, images: int, bars: Callable[[], AbstractContextManager[Progress]]
) -> Iterator[Step]:
    if keep and keep.exists() and (keep.is_file() or any(keep.iterdir())):
        raise InputError(f"{keep} is in use. Give --keep a new or empty folder.")
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory(prefix="edge-secl-demo-") as scratch:
        store, folders, first_answers = Path(scratch, "store"), [], None
        for task in synthetic.TASKS:
            folders.append(synthetic.write_task(Path(scratch, task), task, images, max(2, images // 3)))
            with bars() as progress:
                learned = learn(folders[-1], store, trunk=trunk, progress=progress)
            assert isinstance(learned, Learned)
            shutil.rmtree(folders[-1] / "train")
            predictor = Predictor(store)
            answers = [
                predictor.predict(path, folders[0].name).probabilities for path in sorted(folders[0].rglob("*.jpg"))
            ]
            first_answers = first_answers or answers
            yield Step(learned, [evaluate(folder, store)["accuracy"] for folder in folders], answers == first_answers)
