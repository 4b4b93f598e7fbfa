"""`--keep`: saves the frames that a person should look at.

They go to DIR/<task>/<unknown, failed or doubtful>/<time>_<frame>_<region>_<label>.png. Only files there with such a
name count towards the limit or are ever deleted, so whatever the user has sorted into other folders is safe.
"""

import io
import re
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from edge_secl.core.files import PARTIAL, write_whole
from edge_secl.data.images.headers import SUFFIXES
from edge_secl.device.memory import parse_size
from edge_secl.errors import InputError
from edge_secl.station.answers import Answer
from edge_secl.station.controls import Controls
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source

REASONS = ("unknown", "failed", "doubtful")
DOUBTFUL = 0.8  # a confidence below this
# Pictures only: a labelling tool saves its notes beside them, under the same name.
_KEPT = re.compile(
    rf"\d{{8}}-\d{{6}}-\d{{6}}_frame\d+_.*\.({'|'.join(SUFFIXES)})({re.escape(PARTIAL)})?", re.IGNORECASE
)


def reason_to_keep(answer: Answer) -> str | None:
    if answer.unknown:
        return "unknown"
    if answer.verdict == "fail":
        return "failed"
    return "doubtful" if answer.confidence is not None and answer.confidence < DOUBTFUL else None


def output(settings: WatchSettings, source: Source, controls: Controls) -> Output | None:
    if settings.keep is None:
        return None
    if Path(settings.keep).resolve().is_relative_to(Path(source.name).resolve()):
        raise InputError("What is kept inside the watched folder would be watched. Give --keep another.")
    limit = parse_size(settings.keep_limit)
    by_part = source.triggered or controls.triggered or bool(controls.job.find)
    return Keeper(Path(settings.keep), limit, settings.keep_every, every_failure=by_part)


class Keeper(Output):
    """Saves the pictures. At the size limit, the oldest are deleted."""

    def __init__(self, root: Path, limit: int, every: float, *, every_failure: bool = False) -> None:
        """`limit` is in bytes. `every` is the least time, in seconds, between two pictures of one task, region and
        reason.

        `every_failure` saves each failing picture regardless. It is for sources where every frame is another part.
        """
        super().__init__()
        self._root, self._limit, self._every, self._every_failure = root, limit, every, every_failure
        self._last: dict[tuple[str | None, ...], float] = {}
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {root}: {error.strerror}. Give --keep a writable folder.") from error
        self._count()

    def tell(self, news: News) -> None:
        for answer, picture in news.pictures:
            if (reason := reason_to_keep(answer)) and self._due(answer, reason):
                try:
                    self._keep(answer, reason, picture())
                    self.failing = False
                except (InputError, OSError) as error:
                    fault = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
                    warning = f"Cannot keep a picture in {self._root}: {fault}."
                    self.lose(f"pictures could not be kept in {self._root}", 1, warning)

    def _due(self, answer: Answer, reason: str) -> bool:
        key = answer.task, answer.region, reason
        recent = key in self._last and 0 <= answer.time - self._last[key] < self._every
        if recent and not (self._every_failure and answer.verdict == "fail"):
            return False
        self._last[key] = answer.time
        return True

    def _keep(self, answer: Answer, reason: str, data: Image.Image | bytes) -> None:
        if isinstance(data, bytes):  # a file from a watched folder is copied as it is
            suffix = Path(answer.path).suffix
        else:
            data.save(file := io.BytesIO(), "PNG", compress_level=1)  # lossless, so it answers as the frame did
            data, suffix = file.getvalue(), ".png"
        words = [f"{datetime.now():%Y%m%d-%H%M%S-%f}", f"frame{answer.frame}", answer.region, answer.label]
        name = "_".join(plain(word, 80) for word in words if word) + suffix
        path = self._root / plain(answer.task or "all", 200) / reason / name
        if len(data) > self._limit:
            raise InputError("one alone is over the limit. Raise --keep-limit")
        self._make_room(len(data))
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, [data])
        self._kept.append((path, len(data)))
        self._used += len(data)

    def _make_room(self, size: int) -> None:
        while self._used + size > self._limit:
            oldest, freed = self._kept[0]
            if oldest.exists():
                oldest.unlink()
                self._kept.popleft()
                self._used -= freed
                self.lost[f"older pictures were deleted from {self._root} to stay within --keep-limit"] += 1
            else:  # the user has moved files, so count again
                self._count()

    def _count(self) -> None:
        found = []
        for reason in REASONS:
            for path in self._root.glob(f"*/{reason}/*"):
                with suppress(OSError):
                    if _KEPT.fullmatch(path.name):
                        found.append((path, path.stat().st_size))
        self._kept = deque(sorted(found, key=lambda pair: pair[0].name))
        self._used = sum(size for _, size in found)


def plain(name: str, most_bytes: int) -> str:
    """The name as a file name that is not hidden and is valid even on a FAT memory stick."""
    safe = re.sub(r'[/\\:*?"<>|%]|^\.', lambda found: quote(found[0], safe="").replace(".", "%2E"), name)
    return safe.encode()[:most_bytes].decode(errors="ignore")
