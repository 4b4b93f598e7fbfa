"""The loop of `watch`: take a frame, answer it, tell the outputs."""

import logging
import os
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from edge_secl.camera.answers import Answer, States, Subject, placed
from edge_secl.camera.frames import Frame
from edge_secl.camera.live import STARTING, Camera
from edge_secl.camera.outputs.keeper import Keeper
from edge_secl.camera.outputs.mqtt import Publisher
from edge_secl.camera.outputs.table import Table
from edge_secl.camera.questions import Questions
from edge_secl.camera.settings import WatchSettings
from edge_secl.core.threads import cores, in_parallel
from edge_secl.device.memory import parse_size
from edge_secl.errors import InputError
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.inference.providers import choose_providers
from edge_secl.inference.reloader import Reloader
from edge_secl.store import Store

TICK_SECONDS = 0.1  # how often the outputs hear of the camera while no frame comes
log = logging.getLogger(__name__)

Answered = tuple[Frame, Predictor, dict[Subject, Prediction]]


class Loop:
    """Making one checks the settings. `run` opens the camera and the broker."""

    def __init__(
        self, source: str | os.PathLike[str], store: str | os.PathLike[str] | None, settings: WatchSettings
    ) -> None:
        self._settings, self._questions = settings, Questions(settings.tasks, settings.regions)
        self._camera = Camera(source, settings.timeout, patient=True)
        self.live = self._camera.source.live
        self.frames = self.skipped = 0  # answered, and not looked at
        self._fault: str | None = None  # why frames that do come get no answer
        self._threads = settings.threads or cores()
        self._publisher = self._table = self._keeper = None
        if settings.mqtt is not None:
            repeats = not self._camera.source.triggered  # a part's answer must not be counted twice
            self._publisher = Publisher(
                settings.mqtt, settings.device_name, settings.mqtt_ca, settings.discovery, repeats
            )
        # A camera's frame gets all cores, to be answered soon. A file's frames get one each, which is faster in all.
        threads = self._threads if self.live else 1
        self._model = Reloader(Store(store).path, threads=threads, providers=choose_providers(settings.provider))
        self._questions.check(self._model.current)
        if settings.keep is not None:
            if Path(settings.keep).resolve().is_relative_to(Path(source).resolve()):
                raise InputError("What is kept inside the watched folder would be watched. Give --keep another.")
            self._keeper = Keeper(Path(settings.keep), parse_size(settings.keep_limit), settings.keep_every)
        if settings.csv is not None:
            self._table = Table(Path(settings.csv), self.live)

    @property
    def problem(self) -> str | None:
        return (self._camera.problem if self.live else None) or self._fault

    def run(self) -> Generator[Answer, None, None]:
        states = States(self._settings.hold, self._settings.on_change)
        with ExitStack() as stack:
            stack.enter_context(self._model)
            if self._publisher:
                stack.enter_context(self._publisher)
            for answered in stack.enter_context(closing(self._live() if self.live else self._recorded())):
                if answered is None:
                    self._idle(states)
                    continue
                frame, predictor, predictions = answered
                answers = self._placed(frame, predictions)
                reported = states.update(answers)
                if self._publisher:
                    self._publisher.update(True, list(states.current.values()), reported)
                if self._table:
                    self._table.write(reported)
                yield from reported
                if self._keeper:
                    for answer in answers.values():
                        self._keeper.consider(answer, partial(self._questions.lesson, predictor, frame, answer))

    def _idle(self, states: States) -> None:
        if problem := self.problem:
            states.clear()
        if self._publisher:
            self._publisher.update(None if problem == STARTING else not problem, list(states.current.values()), [])

    def _placed(self, frame: Frame, predictions: dict[Subject, Prediction]) -> dict[Subject, Answer]:
        self.skipped, self.frames = frame.number - self.frames, self.frames + 1
        place = {"path": frame.path, "frame": frame.number, "time": frame.time, "skipped": self.skipped}
        return {asked: placed(found, **place, region=asked[1]) for asked, found in predictions.items()}

    def _answer(self, frame: Frame) -> Answered:
        predictor = self._model.current  # one version for the whole frame
        return frame, predictor, self._questions.answer(predictor, frame)

    def _recorded(self) -> Generator[Answered | None, None, None]:
        with closing(self._camera.source.read()) as frames:
            yield from in_parallel(self._answer, _thinned(filter(None, frames), self._settings.fps), self._threads)

    def _live(self) -> Generator[Answered | None, None, None]:
        """None stands for a moment without an answer."""
        number, due = -1, time.monotonic()
        with self._camera as camera:
            while True:
                if (early := due - time.monotonic()) > 0:
                    time.sleep(min(early, TICK_SECONDS))
                    yield None
                    continue
                ended = camera.ended
                if frame := camera.after(number, TICK_SECONDS):
                    number = frame.number
                    if fps := self._settings.fps:
                        due = max(due + 1 / fps, time.monotonic() + 0.5 / fps)
                    yield self._answer_if_possible(frame)
                elif not ended:
                    yield None
                elif camera.error:
                    raise camera.error
                else:
                    return

    def _answer_if_possible(self, frame: Frame) -> Answered | None:
        """What is wrong from the start is an error. A task that goes later, or a picture that shrinks, may return."""
        try:
            answered = self._answer(frame)
        except InputError as error:
            if not self.frames:
                raise
            if str(error) != self._fault:
                log.warning("No answer for %s: %s", frame.path, error)
            self._fault = str(error)
            return None
        self._fault = None
        return answered


def _thinned(frames: Iterator[Frame], fps: float | None) -> Iterator[Frame]:
    """The first frame of each 1/fps seconds of the recording."""
    last = None
    for frame in frames:
        slot = int(frame.time * fps + 1e-3) if fps else frame.number  # times are rounded
        if slot != last:
            last = slot
            yield frame
