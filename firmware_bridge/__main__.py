"""`python -m firmware_bridge`: acts as the board, and hands out the firmware's sources."""

import io
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image, ImageOps
from typer import Argument, BadParameter, Exit, Option, Typer

from firmware_bridge.client import PATIENCE, Client, LinkError, Status
from firmware_bridge.images import Format, WireImage
from firmware_bridge.messages import BridgeError, Code, Learning, Refusal
from firmware_bridge.port import FORMS, Port

LIBRARY = Path(__file__).parent / "FirmwareBridge"
FORMATS = {entry.name.lower().replace("_", "-"): entry for entry in Format}
MAX_SIDE = 65535

app = Typer(
    help="Act as a microcontroller, to try `edge-secl bridge` without one. Answers are printed as JSON.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
Url = Annotated[str, Option("--port", metavar="URL", help=f"The line to the bridge: {FORMS}.")]
Baud = Annotated[int, Option(min=300, help="Bits a second.")]
Timeout = Annotated[float, Option(min=0.1, metavar="SECONDS", help="Give up on a frame after this long.")]
Task = Annotated[str | None, Option(metavar="NAME", help="The task. [default: the bridge's choice]")]
FormatName = Annotated[
    str | None, Option("--format", help=f"{', '.join(FORMATS)}. [default: jpeg for a JPEG file, else rgb888]")
]
Size = Annotated[str | None, Option(metavar="WxH", help="Resize first, as a small camera would: 96x96.")]


def read_image(path: Path, format_name: str | None = None, size: str | None = None) -> WireImage:
    """A file as a camera would give it. A JPEG goes byte for byte unless it must be changed."""
    if format_name not in (None, *FORMATS):
        raise BadParameter(f"Choose from {', '.join(FORMATS)}.", param_hint="--format")
    sides = [int(side) if side.isdecimal() else 0 for side in size.lower().split("x")] if size else []
    if len(sides) > 2 or not all(0 < side <= 4096 for side in sides):
        raise BadParameter("Give a width and a height up to 4096, such as 320x240.", param_hint="--size")
    try:
        data = path.read_bytes()
        is_jpeg = data.startswith(b"\xff\xd8")
        chosen = FORMATS[format_name or ("jpeg" if is_jpeg else "rgb888")]
        if chosen == Format.JPEG and is_jpeg and not sides:
            return WireImage(chosen, 0, 0, data)
        with Image.open(path) as opened:
            image = (ImageOps.exif_transpose(opened) or opened).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise BridgeError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}. Give an image.") from error
    if sides:
        image = image.resize((sides[0], sides[-1]), Image.Resampling.BILINEAR)
    if max(image.size) > MAX_SIDE:
        raise BridgeError(f"A side of {path} is longer than {MAX_SIDE} pixels. Give --size.")
    if chosen != Format.JPEG:
        return WireImage.of(np.asarray(image), chosen)
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return WireImage(chosen, 0, 0, file.getvalue())


@contextmanager
def _client(url: str, baud: int, timeout: float) -> Iterator[Client]:
    with Port(url, baud) as port:
        yield Client(port, baud, timeout)


def _print(value: Any) -> None:
    print(json.dumps(value), flush=True)


def _print_status(found: Status, client: Client) -> None:
    progress = asdict(found.progress) | {"learning": found.progress.learning.name.lower()}
    _print({"version": found.version, "tasks": found.tasks, "saving": client.saving, **progress})


def _asking(ask: Callable[[Client, WireImage, str | None], Any]) -> Callable[..., None]:
    """A command that sends one image with that method of `Client`, and prints the answer."""

    def command(
        image: Annotated[Path, Argument(help="An image file.")],
        port: Url,
        task: Task = None,
        format_name: FormatName = None,
        size: Size = None,
        baud: Baud = 115200,
        timeout: Timeout = PATIENCE,
    ) -> None:
        picture = read_image(image, format_name, size)
        with _client(port, baud, timeout) as client:
            _print(asdict(ask(client, picture, task)))

    return command


app.command("send", help="Send an image, and print its class.")(_asking(Client.classify))
app.command("count", help="Send an image, and print how many objects it has.")(_asking(Client.count))


@app.command()
def save(
    images: list[Path],
    port: Url,
    label: Annotated[str, Option(help="The class of these images.")],
    task: Task = None,
    format_name: FormatName = None,
    size: Size = None,
    baud: Baud = 115200,
    timeout: Timeout = PATIENCE,
) -> None:
    """Save labelled images in the bridge's capture folder."""
    with _client(port, baud, timeout) as client:
        for path in images:
            waiting = client.save(read_image(path, format_name, size), task, label)
            _print({"path": str(path), "label": label, "waiting": waiting})


@app.command()
def learn(
    port: Url,
    task: Task = None,
    wait: Annotated[bool, Option("--wait", help="Print the status when learning has ended.")] = False,
    baud: Baud = 115200,
    timeout: Timeout = PATIENCE,
) -> None:
    """Start learning from the saved images."""
    with _client(port, baud, timeout) as client:
        images = client.learn(task)
        if not wait:
            return _print({"images": images})
        while (found := client.status()).progress.learning == Learning.RUNNING:
            time.sleep(0.3)
        _print_status(found, client)
    raise Exit(0 if found.progress.learning == Learning.DONE else 1)


@app.command()
def status(port: Url, baud: Baud = 115200, timeout: Timeout = PATIENCE) -> None:
    """Show the model's version, and how saving and learning stand."""
    with _client(port, baud, timeout) as client:
        _print_status(client.status(), client)


@app.command()
def tasks(port: Url, baud: Baud = 115200, timeout: Timeout = PATIENCE) -> None:
    """List the tasks, and their classes in the order of their ids."""
    with _client(port, baud, timeout) as client:
        _print({task: client.classes(task) for task in client.tasks()})


@app.command("cable")
def join(one: Path, other: Path) -> None:
    """Make two serial ports at these paths, joined to each other, until interrupted."""
    from firmware_bridge.cable import cable

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), cable(one, other):
            print(f"{one} is joined to {other}. Give one to the bridge and one to the board.", file=sys.stderr)
            signal.pause()
    except OSError as error:
        raise BridgeError(f"Cannot make {error.filename2}: {error.strerror}. Give two unused paths.") from error


@app.command()
def sources(folder: Annotated[Path | None, Argument(help="Copy the library into this folder.")] = None) -> None:
    """Print where the C source, its header and the Arduino sketch are."""
    try:
        place = shutil.copytree(LIBRARY, folder / LIBRARY.name) if folder else LIBRARY
    except OSError as error:
        raise BridgeError(
            f"Cannot make {error.filename}: {error.strerror}. Move it, or give another folder."
        ) from error
    print(place, flush=True)


def main() -> None:
    try:
        app(prog_name="python -m firmware_bridge")
    except BridgeError as error:
        print(f"Error: {error}", file=sys.stderr)
        failed = isinstance(error, LinkError) or (isinstance(error, Refusal) and error.code == Code.FAILED)
        sys.exit(1 if failed else 2)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # if the output is full, Python's last flush would say so again
        sys.exit(f"Error: The system refused: {error}. Put that right, and run the command again.")


if __name__ == "__main__":
    main()
