"""Save a picture that we drew, marked so that the next one may replace it and a photograph never is."""

import io
from pathlib import Path

from PIL import Image, PngImagePlugin

from edge_secl.core import files
from edge_secl.errors import InputError


def write_drawing(path: Path, drawing: Image.Image, option: str) -> None:
    """As PNG or JPEG, by its name. `option` is the one that named the place."""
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
