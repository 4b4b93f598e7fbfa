"""Frames that a person should look at: DIR/<task>/<unknown, failed or doubtful>/<time>_<frame>_<region>_<label>.png.

Only files that lie there under such a name count towards the limit or are ever deleted, so what the user has sorted
into other folders is safe.
"""

import io
import logging
import re
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from edge_secl.core.files import PARTIAL, write_whole
from edge_secl.data.images.headers import SUFFIXES
from edge_secl.errors import ImageError, InputError
from edge_secl.station.answers import Answer

REASONS = ("unknown", "failed", "doubtful")
DOUBTFUL = 0.8  # a confidence below this
# Pictures only: a labelling tool saves its notes beside them, under the same name.
_KEPT = re.compile(
    rf"\d{{8}}-\d{{6}}-\d{{6}}_frame\d+_.*\.({'|'.join(SUFFIXES)})({re.escape(PARTIAL)})?", re.IGNORECASE
)
log = logging.getLogger(__name__)


def reason_to_keep(answer: Answer) -> str | None:
    if answer.unknown:
        return "unknown"
    if answer.verdict == "fail":
        return "failed"
    return "doubtful" if (answer.confidence or 0) < DOUBTFUL else None


class Keeper:
    """At the limit, the oldest pictures make room."""

    def __init__(self, root: Path, limit: int, every: float, *, every_failure: bool = False) -> None:
        """`limit` is in bytes. `every` is the least seconds between two pictures of one task, region and reason.

        With `every_failure`, for frames that are each another part, no picture that fails is passed over.
        """
        self._root, self._limit, self._every, self._every_failure = root, limit, every, every_failure
        self.lost: Counter[str] = Counter()
        self._last: dict[tuple[str | None, ...], float] = {}
        self._failing = False
        try:
            root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {root}: {error.strerror}. Give --keep a writable folder.") from error
        self._count()

    def consider(self, answer: Answer, picture: Callable[[], Image.Image | bytes]) -> None:
        """`picture` is called only if it is to be kept. A full disk does not stop the other outputs."""
        if (reason := reason_to_keep(answer)) is None:
            return
        key = answer.task, answer.region, reason
        recent = key in self._last and 0 <= answer.time - self._last[key] < self._every
        if recent and not (self._every_failure and answer.verdict == "fail"):
            return
        self._last[key] = answer.time
        try:
            fault = self._keep(answer, reason, picture())
        except ImageError as error:
            fault = str(error).rstrip(".")
        if fault:
            self.lost[f"pictures could not be kept in {self._root}"] += 1
            if not self._failing:
                log.warning("Cannot keep a picture in %s: %s.", self._root, fault)
        self._failing = bool(fault)

    def _keep(self, answer: Answer, reason: str, data: Image.Image | bytes) -> str | None:
        if isinstance(data, bytes):  # a dropped file, whole
            suffix = Path(answer.path).suffix
        else:
            data.save(file := io.BytesIO(), "PNG", compress_level=1)  # lossless, so it answers as the frame did
            data, suffix = file.getvalue(), ".png"
        words = [f"{datetime.now():%Y%m%d-%H%M%S-%f}", f"frame{answer.frame}", answer.region, answer.label]
        name = "_".join(_plain(word, 80) for word in words if word) + suffix
        return self._write(self._root / _plain(answer.task or "all", 200) / reason / name, data)

    def _write(self, path: Path, data: bytes) -> str | None:
        if len(data) > self._limit:
            return "one alone is over the limit. Raise --keep-limit"
        try:
            self._make_room(len(data))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, [data])
        except OSError as error:
            return error.strerror
        self._kept.append((path, len(data)))
        self._used += len(data)
        return None

    def _make_room(self, size: int) -> None:
        while self._used + size > self._limit:
            oldest, freed = self._kept[0]
            if oldest.exists():
                oldest.unlink()
                self._kept.popleft()
                self._used -= freed
                self.lost[f"older pictures were deleted from {self._root} to stay within --keep-limit"] += 1
            else:  # the user has been sorting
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


def _plain(name: str, most_bytes: int) -> str:
    """One visible file name, on a memory stick too."""
    safe = re.sub(r'[/\\:*?"<>|%]|^\.', lambda found: quote(found[0], safe="").replace(".", "%2E"), name)
    return safe.encode()[:most_bytes].decode(errors="ignore")
