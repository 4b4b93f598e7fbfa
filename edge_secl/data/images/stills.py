"""Which frames of a video are learned from, and how they are read again. None is written to disk."""

import threading
from collections.abc import Generator
from contextlib import closing
from math import ceil

import numpy as np
from PIL import Image

from edge_secl.core.framing import Size
from edge_secl.data.images.sources import Clip, File, Still, open_file
from edge_secl.data.images.video import Decoded, Warn, frame_times, read_video
from edge_secl.errors import ImageError, InputError

EACH_SECOND = 5
MOST_SAMPLED = 200  # of one clip
MOST_FRAMES = 100_000  # nearly an hour
STRETCHES = 7  # sections of a clip; one of seven is about the share that validation takes
# The share at the end of each section that is left out, so that its last frame differs from the next one's first.
GAP = 0.2
THUMBNAIL = (32, 32)
# Two frames differ if any pixel of their thumbnails does by this many grey levels, so a small moving part counts.
DIFFERS = 10


def sample_clip(source: File, warn: Warn) -> list[Still]:
    """The frames of a video to learn from.

    Near-duplicates are dropped, but each section keeps at least one frame. A broken video gives a single `Still`, whose
    clip names the fault.
    """
    try:
        with open_file(source) as file:
            times = frame_times(file, "The file", MOST_FRAMES + 1)
        if len(times) <= MOST_FRAMES:
            return _distinct(source, _stretches(times), lambda loss: warn(f"{source} {loss}"))
    except Exception as error:  # on damaged bytes zipfile raises nearly every kind
        fault = f"Cannot read the video: {getattr(error, 'strerror', error)}. Check its path, or copy it again."
        return [Still(Clip(source, fault=str(error) if isinstance(error, InputError) else fault), 0, 0)]
    raise InputError(f"{source} has more than {MOST_FRAMES:,} frames, which is the limit. Cut out the part to learn.")


def _stretches(times: list[float]) -> dict[int, int]:
    """Maps the number of each frame that is worth decoding to its section of the clip."""
    # A pause has no frames to give, however long it is.
    clock = np.diff(times, prepend=times[:1]).clip(0, 1 / EACH_SECOND).cumsum()
    step = max(1 / EACH_SECOND, clock.max(initial=0) / (MOST_SAMPLED - STRETCHES))
    stretch_of: dict[int, int] = {}
    for stretch, run in enumerate(np.array_split(np.arange(len(times)), STRETCHES)):
        used = run[: ceil((1 - GAP) * len(run))]
        steps = np.floor((clock[used] - clock[used[:1]]) / step + 1e-6)
        stretch_of |= dict.fromkeys(used[np.unique(steps, return_index=True)[1]].tolist(), stretch)
    return stretch_of


def _distinct(source: File, stretch_of: dict[int, int], warn: Warn) -> list[Still]:
    kept: dict[int, int] = {}
    thumbnails: list[np.ndarray] = []
    for decoded in _decoded(source, warn):
        if (stretch := stretch_of.get(decoded.number)) is None:
            continue
        picture = decoded.picture()
        thumbnail = np.asarray(picture.resize(THUMBNAIL, Image.Resampling.BOX), np.int16)
        if stretch not in kept.values() or all(np.abs(thumbnail - seen).max() > DIFFERS for seen in thumbnails):
            kept[decoded.number] = stretch
            thumbnails.append(thumbnail)
    if not kept:
        raise InputError("Too little of the video can be decoded. Copy it again, or save it as MP4.")
    clip = Clip(source, Size(*picture.size), max(kept))
    return [Still(clip, number, stretch) for number, stretch in kept.items()]


def _decoded(source: File, warn: Warn = lambda _: None) -> Generator[Decoded, None, None]:
    with open_file(source) as file, closing(read_video(file, "The file", warn)) as frames:
        yield from frames


class _Cursor(threading.local):
    """Where this thread last read in a video.

    Frames are nearly always asked for in order, and not every format can seek, so reading goes on from here.
    """

    clip: Clip | None = None
    number = 0
    frames: Generator[Decoded, None, None] | None = None


_cursor = _Cursor()


def still_picture(still: Still) -> Image.Image:
    if still.clip.fault:
        raise ImageError(still.clip.fault)
    frames, _cursor.frames = _cursor.frames, None
    if frames is None or _cursor.clip is not still.clip or _cursor.number >= still.number:
        frames = _decoded(still.clip.source)
    decoded = next((each for each in frames if each.number >= still.number), None)
    if decoded is None:
        raise ImageError("The video has changed since it was listed. Run the command again.")
    if still.number < still.clip.last:
        _cursor.clip, _cursor.number, _cursor.frames = still.clip, decoded.number, frames
    return decoded.picture()
