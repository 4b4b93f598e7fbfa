"""A contact sheet: pictures with captions, as one HTML file that loads nothing and runs no script."""

import base64
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from PIL import Image, ImageOps

from edge_secl.api.exporting import write_outside
from edge_secl.core.files import require_replaceable
from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import load_picture
from edge_secl.data.images.sources import Source
from edge_secl.errors import ImageError, InputError
from edge_secl.store import Store

SIDE = 384  # of a picture, in pixels
MOST_CARDS = 200  # some 5 MB, and more than anyone looks through


@dataclass(frozen=True)
class Card:
    path: str
    picture: Callable[[], Image.Image]  # called as the card is written, so that one picture is in memory at a time
    facts: dict[str, str]  # the caption: what, and its value


def checked_path(output: str | os.PathLike[str], store: Store) -> Path:
    """The sheet's path, refused if it is not HTML or lies in a store. Call it before the slow work."""
    path = Path(output)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A contact sheet is a web page, so {path} will not do. Give a name that ends in .html.")
    if any(folder == store.path.resolve() or Store(folder).exists() for folder in path.resolve().parents):
        raise InputError(f"{path} is in a store, which never holds pictures. Give --output a place outside it.")
    require_replaceable(path, "--output")
    return path


def thumbnail(source: Source, framing: Framing) -> Image.Image:
    """The part of a picture that a task looks at, in its true proportions."""
    picture = load_picture(source, replace(framing, size=Size(SIDE, SIDE)))
    box = framing.box(picture.size)
    scale = min(1.0, SIDE / max(box.width, box.height))
    return picture.image.resize((max(1, round(box.width * scale)), max(1, round(box.height * scale))))


def write_sheet(path: Path, store: Store, title: str, notes: Sequence[str], cards: Sequence[Card]) -> None:
    """`cards` are in the order in which they matter; only the first `MOST_CARDS` are shown."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["embedded"] = _embedded
    page = environment.get_template("sheet.html").generate(
        title=title, notes=notes, cards=cards[:MOST_CARDS], total=len(cards)
    )
    write_outside(store, path, (piece.encode(errors="replace") for piece in page))


def _embedded(card: Card) -> str | None:
    try:
        picture = card.picture()
    except ImageError:  # its file has gone since it was scored
        return None
    if max(picture.size) > SIDE:
        picture = ImageOps.contain(picture, (SIDE, SIDE))
    picture.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
