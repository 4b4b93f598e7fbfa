"""Options that several commands take."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option


def section(title: str) -> Callable[..., Any]:
    """Makes options that `--help` lists under this title."""
    return partial(Option, rich_help_panel=title)


StoreOption = Annotated[
    Path | None,
    Option(
        "--store",
        metavar="DIR",
        help="The folder that holds the model. [default: $EDGE_SECL_STORE, else ./edge-secl-store]",
    ),
]
JsonOption = Annotated[bool, Option("--json", help="Print the result as JSON, for a program to read.")]
ModelOption = Annotated[
    Path | None,
    Option("--model", metavar="FILE", help="Use a model.onnx that was copied or exported, instead of a store."),
]
TaskOption = Annotated[
    str | None,
    Option("--task", metavar="NAME", help="The task to ask. [default: the one that each image is most like]"),
]
TaskDirOption = Annotated[Path, Option("--task-dir", metavar="DIR", help="The labelled images: a folder or a .zip.")]
LabelsOption = Annotated[
    Path | None,
    Option("--labels", metavar="FILE", help="The file that holds the labels, such as a CSV. [default: found in DIR]"),
]
RegionOption = Annotated[
    str | None,
    Option("--region", metavar="X,Y,W,H", help="Look only at this part of each picture: left, top, width, height."),
]
PrecisionOption = Annotated[
    str,
    Option(
        "--precision",
        metavar="auto|int8|fp32",
        help="The arithmetic of a new task. int8 is faster on a CPU, and fp32 on CUDA. auto does as the store's "
        "other tasks do, or else suits this machine.",
    ),
]
VideosOption = Annotated[bool, Option("--videos", help="Also use the frames of videos that lie beside photos.")]
CheckOption = Annotated[
    Path | None,
    Option(
        "--check", metavar="DIR", help="Try the change on this labelled folder first, and refuse it if it does worse."
    ),
]
BudgetOption = Annotated[
    str | None,
    Option(
        "--memory-budget",
        metavar="SIZE",
        help="The most memory to use, such as 900MiB. [default: 70% of what is free]",
    ),
]
