"""`doctor`: what this machine has, with a real kernel, session and video tried, and a remedy for each fault."""

import json
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from edge_secl.device import builds, jetson, memory
from edge_secl.device.installation import Finding, installed

JETSON_WHEELS = (
    "Install NVIDIA's build for your JetPack, in a venv with --system-site-packages "
    "(docs/guides/install-on-a-jetson.md)."
)
LEAST_MEMORY = 300 * memory.MIB

# What a failed probe printed, the cause, and the remedy.
_KNOWN_FAILURES = (
    (
        "compiled using NumPy 1|_ARRAY_API not found",
        "it was built for numpy 1, and numpy 2 is installed",
        "Run `pip install 'numpy<2'`.",
    ),
    (
        r"libcudss\S*: cannot open",
        "it needs libcudss, which JetPack lacks",
        "Install NVIDIA's cuDSS for Jetson and run `ldconfig`, or install a torch older than 2.8 for your JetPack.",
    ),
    (
        "No module named 'onnxruntime'",
        "not installed",
        "Run `pip install onnxruntime`. For a Jetson's GPU, install NVIDIA's onnxruntime-gpu instead, and make the "
        "venv with --system-site-packages (docs/guides/install-on-a-jetson.md).",
    ),
)

# Each runs in a process of its own, since a wheel built for another board can crash the interpreter.
_TORCH = """
import json, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
image = torch.ones(1, 1, 4, 4, device=device, requires_grad=True)
torch.nn.functional.conv2d(image, image).sum().backward()
assert image.grad.cpu().numpy().sum() == 32, "a convolution gave a wrong gradient"
gpu = torch.cuda.get_device_properties(0) if device == "cuda" else None
print(json.dumps({"version": torch.__version__, "gpu": gpu and gpu.name, "shared": bool(gpu and gpu.is_integrated)}))
"""
_ONNXRUNTIME = """
import json, numpy, onnxruntime
from edge_secl.model.graph import Graph
from edge_secl.model.session import Session
graph, ones = Graph(), numpy.ones((1, 1, 4, 4), "float32")
total = graph.declare(graph.add("Conv", graph.declare("x", (1, 4, 4)), graph.constant(ones)), (1, 1, 1))
listed = [p for p in ("CUDAExecutionProvider", "CPUExecutionProvider") if p in onnxruntime.get_available_providers()]
session = Session(graph.cut(["x"], [total]), providers=listed)
assert session({"x": ones})[total].sum() == 16, "a convolution gave a wrong sum"
print(json.dumps({"version": onnxruntime.__version__, "listed": listed[0], "used": session.provider}))
"""
_VIDEO = """
import io, json, av
from PIL import Image
from edge_secl.data.images.video import read_video
with av.open(file := io.BytesIO(), "w", "mp4") as container:
    stream = container.add_stream("mpeg4", 10)
    container.mux([*stream.encode(av.VideoFrame.from_image(Image.new("RGB", (64, 48), "red"))), *stream.encode()])
red, green, _ = next(read_video(io.BytesIO(file.getvalue()), "A test clip")).picture().getpixel((9, 9))
assert red > 200 > 50 > green, "a red frame came back in another colour"
print(json.dumps({"version": av.__version__}))
"""


def examine(root: Path = jetson.ROOT) -> list[Finding]:
    board, jetpack = jetson.board(root), jetson.jetpack(root)
    on_jetson = bool(jetpack) or "jetson" in (board or "").lower()
    return [
        Finding("board", board or f"{platform.system()} on {platform.machine()}"),
        Finding("JetPack", jetpack or "none found; a container may hide it"),
        Finding("Python", platform.python_version()),
        *_memory_and_heat(root),
        _video(),
        _torch(on_jetson),
        _onnxruntime(on_jetson),
    ]


def _memory_and_heat(root: Path) -> Iterator[Finding]:
    free, total = memory.available(root), psutil.virtual_memory().total
    remedy = "Stop another program, or raise the container's limit; swap is no help." if free < LEAST_MEMORY else None
    yield Finding("memory", f"{free >> 20} MiB available of {total >> 20}", remedy)
    degrees, watts = jetson.temperature(root), jetson.power(root)
    hot = degrees is not None and degrees >= jetson.PAUSE_AT
    remedy = "Learning pauses at this heat. Check the fan, or pick a lower power mode with nvpmodel." if hot else None
    yield Finding("temperature", "no sensor" if degrees is None else f"{degrees:.0f} °C", remedy)
    yield Finding("power", "no rail can be read" if watts is None else f"{watts:.1f} W")


def probe(code: str) -> dict[str, Any]:
    try:
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, check=False)
    except subprocess.TimeoutExpired:
        return {"error": "no answer in five minutes"}
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"crashed with exit code {done.returncode}"]
        return {"error": next((line for line in reversed(lines) if "Error" in line), lines[-1]), "log": done.stderr}
    return json.loads(done.stdout.splitlines()[-1])


def _failure(subject: str, tried: str, probed: dict[str, Any], remedy: str) -> Finding:
    """`remedy` is for a failure whose cause is not known."""
    for printed, *known in _KNOWN_FAILURES:
        if re.search(printed, probed.get("log", "")):
            return Finding(subject, *known)
    return Finding(subject, f"its first {tried} failed: {probed['error']}", remedy)


def _video() -> Finding:
    found = probe(_VIDEO)
    if "error" in found:
        remedy = "Run `pip install --force-reinstall av`. If it still fails, upgrade edge-secl."
        return Finding("video", f"its first frame failed: {found['error']}", remedy)
    return Finding("video", f"PyAV {found['version']}; a frame was decoded")


def _torch(on_jetson: bool) -> Finding:
    remedy: str | None
    if not builds.torch_build():
        return Finding(
            "torch", "not installed. Without it you cannot learn to find objects, and classes are learned the quick way"
        )
    found = probe(_TORCH)
    if "error" in found:
        remedy = JETSON_WHEELS if on_jetson else "Reinstall a torch that fits this machine, its driver and its numpy."
        return _failure("torch", "kernel", found, remedy)
    if found["gpu"]:
        return Finding(
            "torch", f"{found['version']}; a kernel ran on {found['gpu']}" + ", shared memory" * found["shared"]
        )
    remedy = None
    if builds.gpu_device():
        remedy = "There is a GPU that torch cannot open. Check the driver, the `video` group, and Docker's --runtime."
    elif on_jetson:
        remedy = f"This torch cannot use the GPU. {JETSON_WHEELS}"
    return Finding("torch", f"{found['version']}, {builds.torch_build()} build; a kernel ran on the CPU", remedy)


def _onnxruntime(on_jetson: bool) -> Finding:
    remedy: str | None
    if installed("onnxruntime") and installed("onnxruntime-gpu"):
        remedy = "Uninstall both, then install only one."
        return Finding("onnxruntime", "onnxruntime and onnxruntime-gpu overwrite each other, and both are here", remedy)
    found = probe(_ONNXRUNTIME)
    if "error" in found:
        remedy = JETSON_WHEELS if on_jetson else "Run `pip install --force-reinstall onnxruntime`."
        return _failure("onnxruntime", "session", found, remedy)
    remedy = None
    if found["used"] != found["listed"]:
        remedy = "Its CUDA provider is listed but does not load. Install the build for your CUDA and cuDNN."
    return Finding("onnxruntime", f"{found['version']}; a session ran on {found['used']}", remedy)
