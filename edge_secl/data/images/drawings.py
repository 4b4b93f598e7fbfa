"""Saves a picture that we drew. It carries a mark, so that we may replace it later but never a photograph."""

import io
from pathlib import Path

from PIL import Image, PngImagePlugin

from edge_secl.core import files
from edge_secl.errors import InputError


def write_drawing(path: Path, drawing: Image.Image, option: str) -> None:
    """Write a PNG or a JPEG, according to the name. `option` is the flag that gave the path, for errors to name."""
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("Comment", files.DRAWN)
    kind = "PNG" if path.suffix.lower() == ".png" else "JPEG"
    drawing.save(file, kind, pnginfo=notes, comment=files.DRAWN, compress_level=3)
    try:
        files.require_replaceable(path, option)
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_whole(path, [file.getvalue()])
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give {option} a writable place.") from error
