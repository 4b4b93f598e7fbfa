"""`--save-parts`: a picture of each part, as it is judged, in a folder that `learn` can take."""

import errno
import io
import shutil
import tempfile
from datetime import datetime
from pathlib import Path

from edge_secl.core.files import write_whole
from edge_secl.device.memory import MIB
from edge_secl.errors import InputError
from edge_secl.station.controls import Controls
from edge_secl.station.outputs.keeper import plain
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.parts.following import CUT_OFF
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source

LEAST_FREE = 200 * MIB  # the disk space to leave for the store and the history


def output(settings: WatchSettings, source: Source, _: Controls) -> Output | None:
    return None if settings.save_parts is None else SavedParts(Path(settings.save_parts).expanduser())


class SavedParts(Output):
    """Nothing in the folder is ever replaced or deleted. A part that was not wholly in view is not saved."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        try:
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
        except OSError as error:
            raise InputError(f"Cannot use {root}: {error.strerror}. Give --save-parts a writable folder.") from error

    def tell(self, news: News) -> None:
        if news.cut is None or news.result is None:
            return
        if news.result.error == CUT_OFF:
            self.lost[f"parts were not wholly in view, so they are not in {self._root}"] += 1
            return
        # Two products in one folder would be learned as one.
        folder = self._root / plain(news.result.job.name or "", 200)
        news.cut.save(file := io.BytesIO(), "PNG", compress_level=1)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(folder).free < LEAST_FREE:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            write_whole(folder / f"{datetime.now():%Y%m%d-%H%M%S-%f}_part{news.result.number}.png", [file.getvalue()])
            self.failing = False
        except OSError as error:
            self.lose(
                f"parts could not be saved in {self._root}", 1, f"Cannot save a part in {folder}: {error.strerror}."
            )
