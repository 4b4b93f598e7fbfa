"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

StoreOption = Annotated[
    Path | None,
    Option("--store", metavar="DIR", help="The store. [default: $EDGE_SECL_STORE, else ./edge-secl-store]"),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
ModelOption = Annotated[Path | None, Option("--model", metavar="FILE", help="A lone model.onnx, instead of a store.")]
TaskOption = Annotated[str | None, Option("--task", metavar="NAME", help="The task. Without it, the model picks one.")]
TaskDirOption = Annotated[Path, Option("--task-dir", metavar="DIR", help="The labelled images: a folder or a .zip.")]
LabelsOption = Annotated[
    Path | None, Option("--labels", metavar="FILE", help="The table of labels to read. [default: found by content]")
]
RegionOption = Annotated[
    str | None, Option("--region", metavar="X,Y,W,H", help="The part of each picture to look at, in its pixels.")
]
PrecisionOption = Annotated[
    str,
    Option(
        "--precision",
        metavar="auto|int8|fp32",
        help="A new task's arithmetic: int8 is faster on a CPU, fp32 on CUDA. auto follows the store, or this machine.",
    ),
]
VideosOption = Annotated[bool, Option("--videos", help="Also use the frames of videos that lie beside photos.")]
CheckOption = Annotated[
    Path | None, Option("--check", metavar="DIR", help="Refuse a change that does worse on this labelled folder.")
]
BudgetOption = Annotated[
    str | None,
    Option(
        "--memory-budget",
        metavar="SIZE",
        help="A bound on all memory used, such as 900MiB. [default: 70% of what is free]",
    ),
]
