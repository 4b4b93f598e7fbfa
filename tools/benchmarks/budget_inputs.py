"""What the budget's sweep learns, and the stores that it starts from. Each is made once, and kept."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

import edge_secl
from edge_secl.model.nodes import layer_graph
from edge_secl.trunks.catalog import new_model
from tools.measure import EDGE_SECL, measure

# The tasks of each store: classes, images a class, and options.
HISTORIES: dict[str, Sequence[tuple[int, int, str]]] = {
    "none": (),
    "two": ((3, 80, "--size 64 --epochs 3"), (2, 4, "--head gaussian")),
    "extended": ((3, 80, "--size 32 --head gaussian"),),  # and then a hundred lessons, each of a new class
    "wide": ((1000, 2, "--size 32"),),
    "defect": ((1, 40, "--kind defect --trunk resnet18 --size 128"),),
    "dinov2": ((2, 4, "--trunk dinov2 --size 56"),),
    "sparsegrow": ((2, 6, "--method sparsegrow --epochs 1"),),
}
LESSONS = 100


def picture(label: int, number: int, size: tuple[int, int] = (48, 48)) -> Image.Image:
    """A class is a pattern of colours, and each of its pictures strays from that."""
    pattern = np.random.default_rng(label).uniform(0, 255, (6, 6, 3))
    strayed = pattern + np.random.default_rng([label, number, 1]).normal(0, 45, pattern.shape)
    return Image.fromarray(strayed.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.NEAREST)


class Inputs:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(parents=True, exist_ok=True)

    def folder(self, classes: int, images: int, large: str | None = None, only: str | None = None) -> Path:
        """`large` is a name such as 4000x3000.png, which the first class gets too. `only` names a lone class."""

        def write(folder: Path) -> None:
            for label in range(classes):
                (place := folder / (only or f"c{label:04}")).mkdir(parents=True)
                for number in range(images):
                    picture(label, number).save(place / f"{number}.bmp")
                if large and not label:
                    os.link(self._large(large), place / large)

        return self._made(f"task-{classes}-{images}-{large}-{only}".replace(".", "-"), write)

    def history(self, name: str) -> Path:
        def write(store: Path) -> None:
            for task, (classes, images, options) in zip(("old", "older"), HISTORIES[name], strict=False):
                folder = self.folder(classes, images, only="good" if classes == 1 else None)
                measure([*EDGE_SECL, "learn", "--task-dir", folder, "--name", task, "--store", store, *options.split()])
            teacher = edge_secl.Teacher(store)
            for label in range(10, 10 + LESSONS) if name == "extended" else ():
                teacher.teach([picture(label, 0), picture(label, 1)], "old", f"lesson-{label}", new=True)

        return self._made(f"history-{name}", write)

    def onnx_trunk(self) -> Path:
        """ResNet-18, as a user's own graph."""

        def write(path: Path) -> None:
            model = new_model("resnet18", 128, "secl", frozen=True)
            path.write_bytes(layer_graph(model).cut(["input"], model.trunk.outputs))

        return self._made("trunk.onnx", write)

    def _large(self, name: str) -> Path:
        width, height = map(int, Path(name).stem.split("x"))
        return self._made(name, lambda path: picture(0, 999, (width, height)).save(path))

    def _made(self, name: str, write: Callable[[Path], None]) -> Path:
        path, unfinished = self._root / name, self._root / f"unfinished-{name}"
        with FileLock(self._root / f"{name}.lock"):
            if not path.exists():
                shutil.rmtree(unfinished, ignore_errors=True)
                write(unfinished)
                unfinished.rename(path)
        return path
