"""Keep the trunk's outputs on disk, so that a benchmark can learn and judge the same pictures many times over."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

from edge_secl.features.frozen import Frozen
from edge_secl.features.in_onnxruntime import frozen_in_onnxruntime
from edge_secl.learning import extraction
from edge_secl.model.structure import Model


def cached_pass(folder: Path, model: Model, maps: Sequence[str]) -> Frozen:
    real = cache(lambda: frozen_in_onnxruntime(model, maps))
    trunk = model.trunk.name + (f"-{model.trunk.int8.digest[:8]}" if model.trunk.int8 else "")

    def one(image: np.ndarray) -> dict[str, np.ndarray]:
        path = folder / f"{trunk}-{len(image)}-{hashlib.sha256(image.tobytes()).hexdigest()}.npz"
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            np.savez(path, **real()(image[None]))  # type: ignore[arg-type]
        return dict(np.load(path))

    def run(images: np.ndarray) -> dict[str, np.ndarray]:
        each = list(map(one, images))
        return {name: np.concatenate([values[name] for values in each]) for name in each[0]}

    return run


@contextmanager
def caching(folder: Path) -> Iterator[None]:
    """For `learn` and `teach` in this process. All tasks of one trunk must read the same maps."""
    with patch.object(extraction, "frozen_in_onnxruntime", lambda model, maps: cached_pass(folder, model, maps)):
        yield
