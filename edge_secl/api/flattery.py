"""Warns if a task may have learned the very pictures that it is scored on, which would flatter it.

The store keeps nothing by which to recognise a picture. But it knows when each task last learned, and the names of some
files that were taught.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from edge_secl.data.images.sources import Member, Source, Still
from edge_secl.data.labels.listing import Sample
from edge_secl.kinds import ledger
from edge_secl.model.structure import Task
from edge_secl.store import Store
from edge_secl.store.versions import Version

CAVEATS = {
    "val": "There is no test split, so val was scored. {} older than the task. If `learn` checked itself on those, "
    "these figures are too good.",
    "all": "There is no test or val split, so every image was scored. {} older than the task's last lesson or `learn`. "
    "If it learned those, these figures are too good.",
}


def warnings(store: Store, name: str | None, split: str, samples: Sequence[Sample]) -> list[str]:
    """The warnings for scoring the task `name`, or any task if that is None. `store` may be a lone ONNX file."""
    lone = store.path.is_file()
    versions = [] if lone else store.versions()
    tasks = [task for version in versions[-1:] for task in version.contents.tasks if name in (None, task.name)]
    last = _written(store.path if lone else store.path / "store.json")
    last = min(last, max((_last_learned(task, versions) for task in tasks), default=last))

    found = []
    older = sum(_written(_file(sample.source)) <= last for sample in samples)
    if older and split in CAVEATS:
        found.append(CAVEATS[split].format(_counted(older, len(samples))))
    taught = {Path(file).resolve() for task in tasks for lesson in ledger.counted(task) for file in lesson.names}
    if taught and (again := sum(Path(str(sample.source)).resolve() in taught for sample in samples)):
        found.append(f"{_counted(again, len(samples))} named in the task's lessons, so these figures are too good.")
    return found


def _last_learned(task: Task, versions: Sequence[Version]) -> float:
    """The last time that the task took in pictures. Tuning it, or learning other tasks, does not count."""
    since = next(
        version.time
        for version in versions
        if any(old.output == task.output and old.record == task.record for old in version.contents.tasks)
    )
    times = [since, *(lesson.time for lesson in ledger.counted(task))]
    return max(datetime.fromisoformat(time).timestamp() for time in times) + 1  # they are cut to whole seconds


def _file(source: Source) -> Path:
    """The file whose date counts for a picture. In a zip that is the zip, since the dates inside have no time zone."""
    source = source.clip.source if isinstance(source, Still) else source
    return Path(source.archive.path if isinstance(source, Member) else source)


def _written(path: Path) -> float:
    """When the file was last written; infinity if it has gone."""
    try:
        return path.stat().st_mtime
    except OSError:
        return math.inf


def _counted(count: int, total: int) -> str:
    return f"{count} of the {total} images {'is' if count == 1 else 'are'}"
