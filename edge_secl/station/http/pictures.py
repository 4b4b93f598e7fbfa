"""Pictures for a browser: the newest frame of the device's camera, a preview of any format, and a tray's copies."""

import io
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Request
from fastapi.responses import Response
from PIL import Image
from starlette.exceptions import HTTPException

from edge_secl.core.framing import Framing, Size, framed
from edge_secl.data.images.pixels import load_picture
from edge_secl.inference.predictor import Predictor
from edge_secl.inference.reloader import Reloader
from edge_secl.station.http.uploads import read_upload, uploads_schema
from edge_secl.station.http.workers import Workers

if TYPE_CHECKING:  # PyAV is loaded only for --camera
    from edge_secl.station.camera import Camera
    from edge_secl.station.sources.source import Frame

NO_CAMERA = "This service has no camera. Start it with `edge-secl serve --camera SOURCE`."
PREVIEW = 1280  # pixels along the longer side
FAITHFUL = 95  # the quality of a JPEG that the model may be taught
COMPACT_BYTES, COMPACT_PIXELS, COMPACT_QUALITY = 1 << 19, 2_000_000, 90  # a tray takes a hundred such photos
BILINEAR = Image.Resampling.BILINEAR
SHOWN: dict[str, Any] = {"tags": ["Pictures"], "response_class": Response}
# No cache keeps a picture, and no other site's page can embed one.
PRIVATE = {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin"}


def add_pictures(app: FastAPI, reloader: Reloader, workers: Workers, camera: "Camera | None") -> None:
    @app.get("/camera", **SHOWN)
    async def whole_frame() -> Response:
        """The newest frame of `--camera`, as an image to post to /predict or /teach.

        `Picture-Age` has the seconds since it came. 503 while there is none, and 400 if it cannot be opened.
        """
        return await workers.call(_frame, newest_frame(camera))

    @app.post("/preview", openapi_extra=uploads_schema(), **SHOWN)
    async def preview(request: Request, task: str | None = None) -> Response:
        """Any image as an upright JPEG, in `task`'s range of 16-bit values. `Picture-Size` has its full size."""
        framing = framing_for(reloader.current, task, PREVIEW)
        workers.require_room()
        image = (await read_upload(request, workers)).image
        return await workers.call(workers.decoded, partial(preview_of, image, framing))


def newest_frame(camera: "Camera | None") -> "Frame":
    if camera is None:
        raise HTTPException(404, NO_CAMERA)
    if (frame := camera.newest()) is None:
        reason = camera.problem or "no frame has come yet"
        raise HTTPException(503, f"The camera gives no picture: {reason}.", {"Retry-After": "1"})
    return frame


def framing_for(predictor: Predictor, task: str | None, side: int) -> Framing:
    view = predictor.views_for(task)[0] if task else predictor.first
    return replace(view.framing, size=Size(side, side))


def preview_of(image: bytes | Image.Image, framing: Framing, quality: int = FAITHFUL, **limits: int) -> Response:
    """Upright, in its own proportions, and no longer than the framing's side."""
    if isinstance(image, bytes):
        shown, _, (width, height) = load_picture(image, framing, **limits)
    else:
        shown, (width, height) = image, image.size
    zoom = min(1, framing.size.width / max(width, height))
    shown = shown.resize((max(1, round(width * zoom)), max(1, round(height * zoom))), BILINEAR, reducing_gap=1)
    headers = PRIVATE | {"Picture-Size": f"{width}x{height}"}
    return Response(_jpeg(shown, quality), headers=headers, media_type="image/jpeg")


def compact(image: bytes, **limits: int) -> tuple[bytes, Size]:
    """Check that a picture can be read, and return its file and size. A large 8-bit one becomes a smaller JPEG."""
    _, deep, size = load_picture(image, framed(16), **limits)
    if deep or len(image) <= COMPACT_BYTES:
        return image, size
    zoom = min(1, (COMPACT_PIXELS / (size.width * size.height)) ** 0.5)
    size = Size(max(1, round(size.width * zoom)), max(1, round(size.height * zoom)))
    return resized(image, size, **limits), size


def resized(image: bytes, size: Size, **limits: int) -> bytes:
    return _jpeg(load_picture(image, Framing(size), **limits).image.resize(size, BILINEAR), COMPACT_QUALITY)


def _frame(frame: "Frame") -> Response:
    """A file that a smart camera dropped goes as it is."""
    image, headers = frame.image, PRIVATE | {"Picture-Age": f"{max(0.0, time.time() - frame.time):.3f}"}
    if isinstance(image, bytes):
        return Response(image, headers=headers, media_type="application/octet-stream")
    return Response(_jpeg(image, FAITHFUL), headers=headers, media_type="image/jpeg")


def _jpeg(picture: Image.Image, quality: int) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0 if quality == FAITHFUL else 2)
    return file.getvalue()
