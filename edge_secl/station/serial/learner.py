"""Learning from captures, in a child process, while the bridge goes on answering."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edge_secl.errors import EdgeSeclError
from edge_secl.station.serial.captures import Captures, folder_name
from edge_secl.station.serial.model import LiveModel, refusing
from edge_secl.store import Store
from edge_secl.store.versions import Verb
from firmware_bridge.images import Picture
from firmware_bridge.messages import Code, Learning, Progress, Refusal

NICE = 5  # answers come first
LOAD_SECONDS = 30  # the longest wait for the new version to be the one that answers
STOP_SECONDS = 10
log = logging.getLogger(__name__)


class CaptureLearner:
    def __init__(self, captures: Captures, store: Store, model: LiveModel, options: Sequence[str]) -> None:
        """`options` go to `edge-secl learn`."""
        self._captures, self._store, self._model, self._options = captures, store, model, options
        self._state = Learning.IDLE, ""
        self._lock = threading.Lock()  # over the capture folder
        self._running: tuple[subprocess.Popen[str], threading.Thread] | None = None
        captures.settle(self._learned)  # what a crash left

    def save(self, picture: Picture, task: str | None, label: str) -> int:
        with self._lock:
            return self._captures.save(picture, task, label)

    def progress(self) -> Progress:
        state, message = self._state
        return Progress(state, self._captures.waiting, min(self._captures.free >> 10, 2**32 - 1), message)

    def start(self, task: str | None) -> int:
        task = folder_name(task, "task")
        if self._state[0] == Learning.RUNNING:
            raise Refusal(Code.BUSY, "Learning is under way. Ask again when the status says that it has ended.")
        with self._lock, refusing(Code.FAILED):
            self._captures.settle(self._learned)
            contents = self._store.contents() if self._store.exists() else None
            known = contents is not None and task in contents.order
            folder, count = self._captures.take(task, contents.version if contents else 0)
            child = self._spawn(folder, task, known)
        self._note(Learning.RUNNING, f"Learning {task} from {count} images.")
        self._running = child, threading.Thread(target=self._finish, args=(child,), daemon=True)
        self._running[1].start()
        return count

    def close(self) -> None:
        """Interrupt any learning. Its images wait again."""
        if self._running:
            child, thread = self._running
            for ending in (signal.SIGTERM, signal.SIGKILL):
                if child.poll() is None:
                    with suppress(ProcessLookupError):
                        os.killpg(child.pid, ending)
                thread.join(STOP_SECONDS)

    def _spawn(self, folder: Path, task: str, known: bool) -> subprocess.Popen[str]:
        words = [f"--task-dir={folder}", f"--name={task}", f"--store={self._store.path}", *self._options]
        child = subprocess.Popen(
            [sys.executable, "-m", "edge_secl", "learn", "--json", *words, *(["--extend"] if known else [])],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            # If the bridge is killed, the next one must not hand out these images while this child may yet commit.
            pass_fds=[self._captures.lock.fileno()],
        )
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, os.getpriority(os.PRIO_PROCESS, 0) + NICE)
        return child

    def _finish(self, child: subprocess.Popen[str]) -> None:
        output, errors = child.communicate()
        try:
            with self._lock:
                self._captures.settle(self._learned)
            if child.returncode:
                reasons = [line.removeprefix("Error: ") for line in errors.splitlines() if line.startswith("Error: ")]
                stopped = f"Learning was stopped (exit code {child.returncode}). The images are kept; start it again."
                return self._note(Learning.FAILED, reasons[-1] if reasons else stopped)
            result, deadline = json.loads(output), time.monotonic() + LOAD_SECONDS
            while self._model.describe()[0] < result["version"] and time.monotonic() < deadline:
                time.sleep(0.05)
        except (EdgeSeclError, OSError, ValueError) as error:
            return self._note(Learning.FAILED, str(error))
        for warning in result["warnings"]:
            log.warning("%s", warning)
        if lesson := result["lesson"]:
            outcome = f"{lesson['right']} of {lesson['images']} images now get their label"
        else:
            outcome = f"{result['validation_accuracy']:.1%} on {result['images']['val']} validation images"
        self._note(Learning.DONE, f"Learned {result['task']}: {outcome}.")

    def _learned(self, task: str, after: int) -> Sequence[str]:
        """The store decides, not the child's exit code: the power may have gone just after the commit."""
        for version in self._store.versions():
            if (
                version.contents.version > after
                and version.verb in (Verb.LEARN, Verb.EXTEND)
                and version.subject == task
            ):
                return next((entry.classes for entry in version.contents.tasks if entry.name == task), ())
        return ()

    def _note(self, state: Learning, message: str) -> None:
        log.log(logging.WARNING if state == Learning.FAILED else logging.INFO, "%s", message)
        self._state = state, message
