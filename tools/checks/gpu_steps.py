"""The steps of `gpu.py` that load the product. Each runs in a fresh process, as a user's command would."""

import json
import os
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil

import edge_secl
from edge_secl.device import builds
from edge_secl.device.memory import MIB, resident
from edge_secl.learning import costs


def _outside_rss() -> int:
    """Memory in use on a GPU that has its own; on a Jetson, the system's, less this process's RSS."""
    if shutil.which("nvidia-smi"):
        query = ("nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits")
        said = subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
        if said.isdecimal():
            return int(said) * MIB
    system = psutil.virtual_memory()
    return system.total - system.available - resident()


def _rows(*found: tuple[str, int, int]) -> dict[str, Any]:
    return {"rows": [(name, round(allowed / MIB), round(measured / MIB)) for name, allowed, measured in found]}


def start_torch() -> dict[str, Any]:
    """`learn` cannot tell its context from other programs', and counts no more than the allowance. This has no cap."""
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")
    import torch

    imported, before = resident(), _outside_rss()
    if not torch.cuda.is_available():
        return {"lacks": f"torch {torch.__version__} finds no CUDA device"}
    layers = torch.nn.Conv2d(8, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Linear(14, 2)
    torch.nn.Sequential(*layers).cuda()(torch.ones(4, 8, 16, 16, device="cuda")).sum().backward()
    torch.cuda.synchronize()
    context = _outside_rss() - before - torch.cuda.memory_reserved()
    return _rows(
        (f"Importing torch {torch.__version__}", costs.TORCH_IMPORT["cuda"], imported),
        ("torch: CUDA's libraries", costs.CUDA_HOST + costs.TORCH_KERNELS, resident() - imported),
        (f"torch: the context on {torch.cuda.get_device_name()}", builds.CONTEXT_BYTES, context),
    )


def start_onnxruntime() -> dict[str, Any]:
    os.environ.setdefault("CUDA_MODULE_LOADING", "LAZY")
    import numpy as np
    import onnxruntime

    from edge_secl.model.graph import Graph
    from edge_secl.model.session import CUDA, Session

    if not builds.onnxruntime_has_gpu():
        return {"lacks": "no onnxruntime-gpu, or no GPU"}
    before, graph = _outside_rss(), Graph()
    graph.add("Conv", graph.declare("x", (8, 16, 16)), graph.constant(np.ones((8, 8, 3, 3), np.float32)), name="y")
    session = Session(graph.cut(["x"], [graph.declare("y", (8, 14, 14))]), providers=CUDA)
    if session.fell_back:
        return {"lacks": "onnxruntime-gpu's CUDA provider does not load"}
    session({"x": np.ones((4, 8, 16, 16), np.float32)})
    return _rows(
        (f"onnxruntime {onnxruntime.__version__} with CUDA's libraries", costs.ONNXRUNTIME_CUDA_HOST, resident()),
        ("onnxruntime: the context", builds.ONNXRUNTIME_CONTEXT_BYTES, _outside_rss() - before),
    )


def prepare(
    scratch: str, stream: str | None, trunk: str | None, size: int | None, tasks: int | None, images: int
) -> dict[str, Any]:
    """The task folders and the trunk: those given, else drawn parts, and cached or random weights."""
    import numpy as np
    from safetensors.numpy import save_file

    from edge_secl.data.images import synthetic
    from edge_secl.trunks.catalog import weights_file
    from edge_secl.trunks.resnet import random_resnet18
    from tools.measure import task_folders

    if stream:
        folders, source = task_folders(Path(stream))[:tasks], f"the stream `{Path(stream).name}`"
    else:
        names, source = list(synthetic.TASKS)[:tasks], f"drawn parts, {images} a class"
        folders = [synthetic.write_task(Path(scratch, name), name, images, max(2, images // 5)) for name in names]
    size, skipped = size or 128, []
    try:
        weights = weights_file(trunk or "resnet18")
    except (edge_secl.EdgeSeclError, ImportError):
        if trunk:
            raise
        weights = Path(scratch, "random.safetensors")
        save_file(random_resnet18(np.random.default_rng(0)), weights)
        skipped.append("Pretrained weights: none given or cached. Random ones cost the same, but accuracy is lower")
    machine = f"{platform.machine()}, {psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    return {
        "folders": list(map(str, folders)),
        "options": {"trunk": str(weights), "size": size},
        "description": f"{machine}, Python {platform.python_version()}. ResNet-18 at {size} px, on {source}.",
        "skipped": skipped,
    }


def learn(folder: str, store: str, **options: Any) -> dict[str, Any]:
    learned = edge_secl.learn(folder, store, **options)
    started = time.monotonic()
    accuracy = edge_secl.evaluate(folder, store)["accuracy"]
    return vars(learned) | {"accuracy": accuracy, "test_seconds": time.monotonic() - started}


def _draw(kind: str, folder: Path) -> None:
    import numpy as np

    from edge_secl.data.images import synthetic
    from edge_secl.samples import belt, parts, trays

    random = np.random.default_rng(0)
    if kind == "classes":
        synthetic.write_task(folder, "fasteners", 20, 7)
    elif kind == "objects":
        trays.write_trays(folder, 5, 10, random)
    else:
        for place, count in ({"train/good": 16, "test/good": 4} | {f"test/{x}": 2 for x in parts.FLAWS}).items():
            (folder / place).mkdir(parents=True)
            for number in range(count):
                belt.photograph_flange(Path(place).name, random).save(folder / place / f"{number}.jpg", quality=92)


def learn_kind(kind: str, folder: str, trunk: str, **options: Any) -> dict[str, Any]:
    """Draw pictures into `folder`, and learn them there in fp32, which is what fp16 starts from."""
    from edge_secl.trunks.catalog import weights_file

    _draw(kind, Path(folder, "task"))
    skipped, chosen = [], trunk
    if kind == "defect":
        try:
            chosen = str(weights_file("dinov2"))
        except (edge_secl.EdgeSeclError, ImportError):
            skipped.append("DINOv2, the usual trunk for defects: not cached, so ResNet-18 stood in")
    places = Path(folder, "task"), Path(folder, "store")
    learned = edge_secl.learn(*places, kind=kind, trunk=chosen, precision="fp32", **options)
    return vars(learned) | {"trunk": "resnet18" if chosen == trunk else "dinov2", "skipped": skipped}


def answer(folder: str, provider: str) -> dict[str, Any]:
    """The answers of `learn_kind`'s task to its test pictures, and the median time of one."""
    from edge_secl.inference.providers import choose_providers
    from edge_secl.model.half import FP16, HalfSession
    from edge_secl.model.session import CPU

    try:
        providers = (*CPU, FP16) if provider == "cpu-fp16" else choose_providers(provider)
    except edge_secl.EdgeSeclError as error:
        return {"lacks": str(error).split(". ")[0]}
    predictor, answers, seconds = edge_secl.Predictor(Path(folder, "store"), providers=providers).warm(), [], []
    for path in sorted(Path(folder, "task", "test").rglob("*.jpg")):
        started = time.perf_counter()
        found = vars(predictor.predict(path, "task"))
        seconds.append(time.perf_counter() - started)
        surest = max((x["confidence"] for x in found.get("objects", ())), default=found["confidence"] or 0)
        outcome = [found.get(key) for key in ("label", "verdict", "unknown", "counts")]
        answers.append({"outcome": outcome, "score": found.get("score", surest)})
    trunk = predictor.views[0].trunk
    overflowed = isinstance(trunk, HalfSession) and trunk.overflowed
    return {"answers": answers, "milliseconds": 1000 * median(seconds), "overflowed": overflowed}


STEPS: dict[str, Any] = {x.__name__: x for x in (start_torch, start_onnxruntime, prepare, learn, learn_kind, answer)}

if __name__ == "__main__":
    try:
        print(json.dumps(STEPS[sys.argv[1]](**json.loads(sys.argv[2]))))
    except edge_secl.EdgeSeclError as error:
        sys.exit(str(error))
