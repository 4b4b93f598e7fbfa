"""The pictures that the page has collected for each task, with all else that must outlast a reload. In memory alone."""

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from edge_secl.core.framing import Size
from edge_secl.errors import InputError, OutdatedError, UnknownTaskError
from edge_secl.inference.predictor import Prediction
from edge_secl.inference.reloader import Reloader
from edge_secl.kinds.kind import Entry
from edge_secl.settings import DEFAULT_KIND

MOST_PICTURES, MOST_NEW_TASKS, MOST_CLASSES, MOST_NOTICES = 200, 20, 200, 20
UNDOABLE = 5  # the pictures of this many changes are kept, if there is room, so that an undo returns them to the tray
FULL = "The tray is full. Teach, learn or drop some pictures, here or under another task, and then add the rest."
# Whether a tap teaches at once, labels a picture to learn from later, or labels one to try a pass mark on.
Purpose = Literal["teach", "learn", "mark"]


@dataclass(frozen=True)
class Area:
    """In shares of the upright picture."""

    x: float
    y: float
    width: float
    height: float

    def __post_init__(self) -> None:
        inside = min(self.x, self.y) >= 0 and self.x + self.width <= 1.001 and self.y + self.height <= 1.001
        if not (inside and self.width > 0 and self.height > 0):
            raise ValueError("a box lies inside the picture, in shares of it from 0 to 1")

    def in_pixels(self, picture: Size) -> tuple[int, int, int, int]:
        across, down = picture
        x, y = min(round(self.x * across), across - 1), min(round(self.y * down), down - 1)
        width, height = min(round(self.width * across), across - x), min(round(self.height * down), down - y)
        return x, y, max(1, width), max(1, height)


@dataclass(frozen=True)
class Marked(Area):
    label: str


@dataclass(eq=False)
class Held:
    data: bytes  # an image file
    size: Size
    name: str
    id: str = ""  # the same for the same file
    label: str | None = None
    boxes: list[Marked] | None = None
    checked: bool = False  # every object in it has its box
    used_by: str | None = None  # the lesson that took it out of the tray, or the version that `learn` made of it
    answer: tuple[object, Prediction] | None = None  # the last one, with all that it depended on

    def __post_init__(self) -> None:
        self.id = hashlib.sha256(self.data).hexdigest()[:16]

    def as_json(self) -> dict[str, Any]:
        boxes = None if self.boxes is None else list(map(vars, self.boxes))
        facts = {"id": self.id, "name": self.name, "label": self.label, "boxes": boxes, "checked": self.checked}
        return facts | self.size._asdict()


@dataclass(eq=False)
class Tray:
    task: str
    kind: str
    output: str | None = None  # its output's name, which survives a rename; None until the model has the task
    purpose: Purpose = "teach"
    classes: list[str] = field(default_factory=list)  # in the order of their tiles, which never changes
    named: set[str] = field(default_factory=set)  # classes that keep their tile even if the task lacks them
    region: Area | None = None
    pictures: list[Held] = field(default_factory=list)
    wanted: int = 0  # further parts to take from the line
    # How each change ended, until somebody has read it.
    notices: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def waiting(self) -> list[Held]:
        return [picture for picture in self.pictures if not picture.used_by]

    def chosen(self, ids: Sequence[str]) -> list[Held]:
        held = {picture.id: picture for picture in self.pictures}
        if not all(id in held for id in ids):
            raise OutdatedError("Some of these pictures are no longer in the tray. Choose them again.")
        return [held[id] for id in dict.fromkeys(ids)]

    def name_class(self, name: str) -> None:
        if name not in self.classes:
            if len(self.named) >= MOST_CLASSES:
                raise InputError(f"The page can add at most {MOST_CLASSES} classes to a task. Divide the task.")
            self.classes = [*self.classes, name]
        self.named.add(name)

    def relabel(self, old: str, new: str | None) -> None:
        """The class is renamed, joined to `new`, or with None removed."""
        heir = [new] if new and new not in self.classes else []
        self.classes = [name for known in self.classes for name in (heir if known == old else [known])]
        self.named = self.named - {old} | ({new} if new and old in self.named else set())
        for picture in self.pictures:
            picture.label = new if picture.label == old else picture.label
            if picture.boxes:
                labelled = ((box, new if box.label == old else box.label) for box in picture.boxes)
                picture.boxes = [Marked(box.x, box.y, box.width, box.height, name) for box, name in labelled if name]

    def notify(self, id: str, **facts: Any) -> None:
        self.notices = dict([*self.notices.items(), (id, {"id": id, **facts})][-MOST_NOTICES:])

    def as_json(self, whole: bool) -> dict[str, Any]:
        facts = {key: getattr(self, key) for key in ("task", "kind", "purpose", "classes", "wanted")}
        facts |= {"new": not self.output, "region": self.region and vars(self.region), "count": len(self.waiting)}
        facts |= {"notices": list(self.notices.values())}
        return facts | ({"pictures": [picture.as_json() for picture in self.waiting]} if whole else {})


class Trays:
    """Threads may share it. Change a tray only inside `using`."""

    def __init__(self, model: Reloader, limit: int) -> None:
        """`limit` is for the pictures of all trays, in bytes."""
        self._model, self._limit, self._lock = model, limit, threading.RLock()
        self._trays: dict[str, Tray] = {}
        self._followed: Mapping[str, Entry] | None = None
        self._changes: list[str] = []  # the changes that took pictures, oldest first
        self._undoing = 0

    @contextmanager
    def using(self, task: str) -> Iterator[Tray]:
        with self._lock:
            if task not in self._follow():
                raise UnknownTaskError(f"The task {task!r} is no longer on the device. Choose another.")
            yield self._trays[task]

    def listed(self, task: str) -> list[dict[str, Any]]:
        """All trays as JSON. Only the tray of `task` lists its pictures."""
        with self._lock:
            return [tray.as_json(tray.task == task) for tray in self._follow().values()]

    def start(self, task: str, kind: str, purpose: Purpose) -> None:
        with self._lock:
            self.require_free(task)
            if sum(not tray.output for tray in self._trays.values()) >= MOST_NEW_TASKS:
                raise InputError(f"{MOST_NEW_TASKS} new tasks are not learned yet. Finish or delete one of them.")
            self._trays[task] = Tray(task, kind, purpose=purpose)

    def require_free(self, task: str) -> None:
        with self._lock:
            if task in self._follow():
                raise InputError(f"There is already a task {task!r}. Choose another name.")

    def rename(self, old: str, new: str) -> None:
        """Rename a task that is not in the model yet. The tray of any other follows its task by itself."""
        with self.using(old) as tray:
            self.require_free(new)
            tray.task = new
            self._trays = {each.task: each for each in self._trays.values()}

    def discard(self, task: str) -> None:
        with self._lock:
            self._trays.pop(task, None)
            self._followed = None

    def add(self, task: str, picture: Held) -> tuple[Held, bool]:
        """Add a picture. Returns the tray's copy of it, and whether it is new there."""
        with self.using(task) as tray:
            if same := next((held for held in tray.waiting if held.id == picture.id), None):
                return same, False
            while self._changes and self._bytes() + len(picture.data) > self._limit:
                self._release()
            if len(tray.waiting) >= MOST_PICTURES or self._bytes() + len(picture.data) > self._limit:
                raise InputError(FULL)
            tray.pictures = [*(held for held in tray.pictures if held.id != picture.id), picture]
            return picture, True

    def collecting(self) -> list[str]:
        with self._lock:
            return [tray.task for tray in self._follow().values() if tray.wanted]

    def collect(self, task: str, picture: Held) -> None:
        """Add a part from the line, if the tray still wants one."""
        with self._lock:
            if (tray := self._trays.get(task)) and tray.wanted:
                try:
                    tray.wanted -= self.add(task, picture)[1]
                except InputError as error:
                    tray.wanted = 0
                    tray.notify("full", about="collect", error=str(error))

    def use(self, pictures: Sequence[Held], change: str) -> None:
        with self._lock:
            for picture in pictures:
                picture.used_by = change
            self._changes = [*(x for x in self._changes if x != change), change]
            while len(self._changes) > UNDOABLE:
                self._release()

    @contextmanager
    def undoing(self, changes: Sequence[str]) -> Iterator[None]:
        """Wrap an undo.

        If it succeeds, the pictures return to their trays, and a task that vanished is a new one again.
        """
        self._undoing += 1
        try:
            yield
            with self._lock:
                for tray in self._follow().values():
                    tray.notices = {id: notice for id, notice in tray.notices.items() if id not in changes}
                    for picture in tray.pictures:
                        picture.used_by = None if picture.used_by in changes else picture.used_by
        finally:
            self._undoing -= 1

    def _release(self) -> None:
        oldest = self._changes.pop(0)
        for tray in self._trays.values():
            tray.pictures = [picture for picture in tray.pictures if picture.used_by != oldest]

    def _bytes(self) -> int:
        return sum(len(picture.data) for tray in self._trays.values() for picture in tray.pictures)

    def _follow(self) -> dict[str, Tray]:
        """Bring the trays up to date with the model, so that every task has one, whoever made the change."""
        if (entries := self._model.current.entries) is not self._followed:
            self._followed, old = entries, list(self._trays.values())
            self._trays = {name: _tray_for(entry, old, entries) for name, entry in entries.items()}
            for tray in old:
                if tray.task not in self._trays and (not tray.output or tray.waiting or self._undoing):
                    if tray.output:
                        tray.output, tray.named = None, set(tray.classes)
                        tray.purpose = first_purpose(tray.kind)
                    self._trays[tray.task] = tray
        return self._trays


def first_purpose(kind: str) -> Purpose:
    """A lesson can start a task of classes. Any other is learned from many pictures at once."""
    return "teach" if kind == DEFAULT_KIND else "learn"


def _tray_for(entry: Entry, old: Sequence[Tray], entries: Mapping[str, Entry]) -> Tray:
    """The task's existing tray, found by name or else by its output after a rename; or a new one."""
    name, output, classes = entry["name"], entry["output"], entry["classes"]
    alone = sum(other["output"] == output for other in entries.values()) == 1
    renamed = (tray for tray in old if alone and tray.output == output and tray.task not in entries)
    tray = next((tray for tray in old if tray.task == name), None) or next(renamed, None) or Tray(name, entry["kind"])
    if tray.kind != entry["kind"]:
        tray = Tray(name, entry["kind"], pictures=[Held(x.data, x.size, x.name) for x in tray.waiting])
    if not tray.output and entry["region"]:  # the task now has the region
        tray.region = None
    tray.task, tray.output = name, output
    tray.classes = list(dict.fromkeys([*(x for x in tray.classes if x in classes or x in tray.named), *classes]))
    return tray
