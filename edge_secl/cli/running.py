"""What the commands that start a station share."""

import logging
from enum import Enum
from typing import Annotated

from typer import Option

from edge_secl.cli.output import plain


class Provider(str, Enum):
    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"
    tensorrt = "tensorrt"
    cuda_fp16 = "cuda-fp16"
    tensorrt_fp16 = "tensorrt-fp16"


ProviderOption = Annotated[
    Provider,
    Option(
        metavar="NAME",
        help="What runs the model: cpu, cuda or tensorrt, or in half precision cuda-fp16 or tensorrt-fp16. "
        "auto takes CUDA if it works, else the CPU.",
    ),
]
ThreadsOption = Annotated[int | None, Option(min=1, metavar="N", help="Processor cores to answer on. [default: all]")]


class _PlainFormatter(logging.Formatter):
    """Escapes control characters, since a log quotes file names from a camera and labels from a board."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(super().formatMessage(record))


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter())
    logging.basicConfig(handlers=[handler])
    for package in ("edge_secl", "firmware_bridge"):
        logging.getLogger(package).setLevel(logging.INFO)
