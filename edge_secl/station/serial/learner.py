"""Gives a board's captures to the teacher, while the bridge goes on answering."""

import logging
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from edge_secl.errors import EdgeSeclError
from edge_secl.station import teacher as teachers
from edge_secl.station.serial.captures import Captures, folder_name, refusing
from edge_secl.store.versions import Verb
from firmware_bridge.images import Picture
from firmware_bridge.messages import Code, Learning, Progress, Refusal

log = logging.getLogger(__name__)


class CaptureLearner:
    def __init__(self, captures: Captures, teacher: teachers.Teacher) -> None:
        self._captures, self._teacher, self._store = captures, teacher, teacher.store
        self._message = ""
        self._lock = threading.Lock()  # over the capture folder
        # The child holds the folder's lock too. If the bridge is killed, the next one must not hand out these images
        # while the child may still commit them.
        teacher.handles = [captures.lock.fileno()]
        captures.settle(self._learned)  # tidy up after a crash

    def save(self, picture: Picture, task: str | None, label: str) -> int:
        with self._lock:
            return self._captures.save(picture, task, label)

    def progress(self) -> Progress:
        state = Learning.IDLE
        if last := self._teacher.learning:
            state = Learning.RUNNING if last.running else Learning.FAILED if last.error else Learning.DONE
        return Progress(state, self._captures.waiting, min(self._captures.free >> 10, 2**32 - 1), self._message)

    def start(self, task: str | None) -> int:
        task = folder_name(task, "task")
        if self.progress().learning == Learning.RUNNING:
            raise Refusal(Code.BUSY, "Learning is under way. Ask again when the status says that it has ended.")
        with self._lock, refusing(Code.FAILED):
            self._captures.settle(self._learned)
            contents = self._store.contents() if self._store.exists() else None
            folder, count = self._captures.take(task, contents.version if contents else 0)
        self._note(f"Learning {task} from {count} images.")
        extend = contents is not None and task in contents.order
        self._teacher.learn(folder, task, partial(self._finish, folder), extend=extend)
        return count

    def _finish(self, folder: Path, learning: teachers.Learning) -> None:
        try:
            with self._lock:
                self._captures.settle(self._learned)
        except (EdgeSeclError, OSError) as error:
            log.warning("%s", error)
            learning.error = str(error)
        if learning.error or not (result := learning.result):
            self._message = str(learning.error).replace(f"{folder.parent}/", "")  # its images are back in new/
            return
        for warning in result["warnings"]:
            log.warning("%s", warning)
        outcome = ""
        if lesson := result["lesson"]:
            outcome = f": {lesson['right']} of {lesson['images']} images now get their label"
        elif (accuracy := result["validation_accuracy"]) is not None:
            outcome = f": {accuracy:.1%} on {result['measured_on']} validation images"
        self._note(f"Learned {learning.task}{outcome}.")

    def _learned(self, task: str, after: int) -> Sequence[str]:
        """The task's classes, if it was learned `after` that version.

        The store is asked rather than the child, since the power may have gone just after the commit.
        """
        for version in self._store.versions():
            learning = version.verb in (Verb.LEARN, Verb.EXTEND) and version.subject == task
            if learning and version.contents.version > after:
                return next((entry.classes for entry in version.contents.tasks if entry.name == task), ())
        return ()

    def _note(self, message: str) -> None:
        log.info("%s", message)
        self._message = message
