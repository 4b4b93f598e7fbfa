"""The routes that give a picture: the newest frame of the device's camera, and a preview of any format."""

import io
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, Request
from fastapi.responses import Response
from PIL import Image
from starlette.exceptions import HTTPException

from edge_secl.core.framing import Framing, Size
from edge_secl.data.images.pixels import load_picture
from edge_secl.inference.reloader import Reloader
from edge_secl.station.http.uploads import read_upload, uploads_schema
from edge_secl.station.http.workers import Workers

if TYPE_CHECKING:  # PyAV is loaded only for --camera
    from edge_secl.station.camera import Camera
    from edge_secl.station.sources.source import Frame

NO_CAMERA = "This service has no camera. Start it with `edge-secl serve --camera SOURCE`."
PREVIEW = Size(1280, 1280)
SHOWN: dict[str, Any] = {"tags": ["Pictures"], "response_class": Response}
# No cache keeps a picture, and no other site's page can embed one.
PRIVATE = {"Cache-Control": "no-store", "Cross-Origin-Resource-Policy": "same-origin"}


def add_pictures(app: FastAPI, reloader: Reloader, workers: Workers, camera: "Camera | None") -> None:
    @app.get("/camera", **SHOWN)
    async def newest_frame() -> Response:
        """The newest frame of `--camera`, as an image to post to /predict or /teach.

        `Picture-Age` has the seconds since it came. 503 while there is none, and 400 if it cannot be opened.
        """
        if camera is None:
            raise HTTPException(404, NO_CAMERA)
        if (frame := camera.newest()) is None:
            reason = camera.problem or "no frame has come yet"
            raise HTTPException(503, f"The camera gives no picture: {reason}.", {"Retry-After": "1"})
        return await workers.call(_frame, frame)

    @app.post("/preview", openapi_extra=uploads_schema(), **SHOWN)
    async def preview(request: Request, task: str | None = None) -> Response:
        """Any image as an upright JPEG, in `task`'s range of 16-bit values. `Picture-Size` has its full size."""
        predictor = reloader.current
        view = predictor.views_for(task)[0] if task else predictor.first
        workers.require_room()
        image = (await read_upload(request, workers)).image
        framing = replace(view.framing, size=PREVIEW)
        return await workers.call(workers.decoded, partial(_preview, image, framing))


def _frame(frame: "Frame") -> Response:
    """A file that a smart camera dropped goes as it is."""
    image, age = frame.image, {"Picture-Age": f"{max(0.0, time.time() - frame.time):.3f}"}
    if isinstance(image, bytes):
        return Response(image, headers=PRIVATE | age, media_type="application/octet-stream")
    return _jpeg(image, age)


def _preview(image: bytes, framing: Framing, *, memory: int, max_pixels: int) -> Response:
    picture = load_picture(image, framing, memory=memory, max_pixels=max_pixels)
    width, height = picture.size
    zoom = min(1, max(PREVIEW) / max(width, height))
    shown = picture.image.resize((max(1, round(width * zoom)), max(1, round(height * zoom))))
    return _jpeg(shown, {"Picture-Size": f"{width}x{height}"})


def _jpeg(picture: Image.Image, headers: dict[str, str]) -> Response:
    """Close to lossless, since the model may be taught it."""
    picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return Response(file.getvalue(), headers=PRIVATE | headers, media_type="image/jpeg")
