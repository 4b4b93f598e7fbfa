"""The options of one `learn`, and what each method declares about itself."""

import math
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from edge_secl.core.framing import Box, Size
from edge_secl.core.variation import Variation
from edge_secl.errors import InputError


@dataclass(frozen=True)
class Method:
    """What the rest of the product needs to know of a method, without importing it (and torch with it)."""

    module: str  # holds learn(model, task, settings) -> model
    frozen: bool  # old filters never move, so features can be cached and Gaussian heads stay true
    trunks: tuple[str, ...]  # the first is the default; if empty, any trunk that can be frozen will do
    epochs: int
    note: str = ""
    weight_copies: int = 10  # copies of each weight in training: gradient, moments, a checkpoint, any masks
    grows: bool = False  # each task after the first widens the one network, and adds its classes to the one head


METHODS = {
    "secl": Method("edge_secl.methods.secl.frozen", True, (), 8),
    "secl-soft": Method(
        "edge_secl.methods.secl.soft",
        False,
        ("cnn", "cnn-small"),
        20,
        "secl-soft does not freeze what was learned, so old tasks may move. `edge-secl rollback` undoes this.",
    ),
    "sparsegrow": Method(
        "edge_secl.methods.sparsegrow.training",
        False,
        ("resnet18", "resnet18-scratch", "cnn", "cnn-small"),
        8,
        "sparsegrow has one output for all data sets, so old accuracy may move. `edge-secl rollback` undoes this.",
        weight_copies=15,
        grows=True,
    ),
}

# The module of each kind of task. It holds `KIND`, and is imported when that is first needed.
KINDS = {name: f"edge_secl.kinds.{name}.kind" for name in ("classes", "defect", "objects")}
DEFAULT_KIND = next(iter(KINDS))
GOOD_PARTS_OPTION = "--kind defect"  # for messages that say how to learn from good parts alone
MOST_TILES = 6  # across, and also down


@dataclass(frozen=True)
class Settings:
    """An option that is None takes its value from the store's existing tasks, or else has its default."""

    name: str | None = None
    labels: str | os.PathLike[str] | None = None  # the table to read, whatever else the folder holds
    videos: bool = False  # use those that lie beside photos too
    kind: str | None = None  # a key of `KINDS`; left out, the folder's layout decides
    good: str | Sequence[str] | None = None  # the classes that are good parts, for a kind that learns from those
    trunk: str | None = None
    trunk_outputs: str | Sequence[str] | None = None  # the values of an ONNX trunk that tasks read
    trunk_mean: str | float | Sequence[float] | None = None  # and its normalisation, as shares of white
    trunk_std: str | float | Sequence[float] | None = None
    size: int | str | tuple[int, int] | None = None  # a side, "WxH", or (width, height)
    tiles: int | None = None  # see each picture in this many tiles across and down; only for finding flaws
    precision: str = "auto"  # the trunk's arithmetic: "int8" or "fp32"
    region: str | tuple[int, int, int, int] | None = None  # X,Y,W,H in pixels
    method: str | None = None
    pixel_min: int | None = None  # the value that is black in a 16-bit image
    pixel_max: int | None = None  # the value that is white in a 16-bit image
    memory_budget: str | int | None = None  # "900MiB", or bytes
    epochs: int | None = None
    flip: bool = False
    vary: str | Sequence[str] | None = None  # "rotate,light,blur", or some of them
    seed: int = 0
    device: str = "auto"
    head: str = "auto"  # "gaussian" trains no block
    extend: bool = False
    replace: bool = False
    force: bool = False  # extend a task even if that would do clear harm
    dry_run: bool = False
    preview: str | os.PathLike[str] | None = None  # where a dry run draws what the model will see
    prune: float | None = None  # the share of trained filters that the importance schedule removes
    tau: float = 0.7  # Algorithm 2: expand once this share of the capacity is important; above 1, never
    gamma: float = 0.9  # Eq. 2: the weight of earlier tasks' importance
    lambda_p: float = 0.2  # Eq. 5: sparsity
    lambda_s: float = 1000.0  # Eq. 5: stability, for secl-soft
    lambda_e: float = 1000.0  # Eq. 6: expansion, for secl-soft
    growth: float = 0.1  # sparsegrow: parameters added a data set, as a share of all
    batch: int = 32

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InputError(f"--{name} cannot be {getattr(self, name)!r}. Choose from {', '.join(choices)}.")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                span = f"{low} or more" if high == math.inf else f"between {low} and {high}"
                raise InputError(f"--{name.replace('_', '-')} cannot be {value}. Give a value {span}.")
        if self.size is not None:
            Size.parse(self.size)
        if self.vary:
            Variation.parse(self.vary)
        for option, given in (("--trunk-mean", self.trunk_mean), ("--trunk-std", self.trunk_std)):
            if given is not None:
                per_channel(given, option)
        if self.region is not None:
            Box.parse(self.region)
        if self.preview and not self.dry_run:
            raise InputError("--preview belongs to a dry run. Add --dry-run.")
        if self.extend and self.replace:
            raise InputError("--extend adds to a task and --replace learns it anew. Give one of the two.")

    @property
    def shapes_trunk(self) -> bool:
        """Whether any option is given that only a trunk from an ONNX file takes."""
        return bool(self.trunk_outputs) or self.trunk_mean is not None or self.trunk_std is not None


def per_channel(given: str | float | Sequence[float], option: str) -> tuple[float, ...]:
    """Red, green and blue, from three numbers or from one for all."""
    words = re.findall(r"[^\s,()\[\]]+", str(given)) if isinstance(given, str | int | float) else given
    try:
        values = tuple(map(float, words))
    except ValueError:
        values = ()
    least = 1e-4 if option == "--trunk-std" else 0
    if len(values) not in (1, 3) or not all(least <= value <= 1 for value in values):
        raise InputError(
            f"{option} cannot be {given}. Give one value or three (R,G,B) between {least} and 1, as shares of white: "
            "divide values that count to 255 by 255."
        )
    return values * (3 // len(values))


_CHOICES: dict[str, Collection[str]] = {
    "kind": KINDS,
    "method": tuple(METHODS),
    "device": ("auto", "cpu", "cuda"),
    "precision": ("auto", "int8", "fp32"),
    "head": ("auto", "gaussian"),
}
_RANGES: dict[str, tuple[float, float]] = {
    "pixel_min": (-32768, 65534),
    "pixel_max": (255, 65535),
    "tiles": (1, MOST_TILES),
    "epochs": (1, 1000),
    "seed": (0, 2**32 - 1),
    "batch": (2, 1024),
    "prune": (0, 0.9),
    "gamma": (0, 1),
    "growth": (0, 1),
    **dict.fromkeys(("tau", "lambda_p", "lambda_s", "lambda_e"), (0, math.inf)),
}
