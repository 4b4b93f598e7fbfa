"""The loop of `watch`: take a frame, answer it, tell the outputs."""

import logging
import os
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from edge_secl.core.threads import cores, in_parallel
from edge_secl.device.memory import parse_size
from edge_secl.errors import ImageError, InputError
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.inference.providers import choose_providers
from edge_secl.inference.reloader import Reloader
from edge_secl.station.answers import Answer, States, Subject, placed
from edge_secl.station.frames import Frame
from edge_secl.station.live import STARTING, Camera
from edge_secl.station.outputs.keeper import Keeper
from edge_secl.station.outputs.mqtt import Publisher
from edge_secl.station.outputs.table import Table
from edge_secl.station.questions import Questions
from edge_secl.station.settings import WatchSettings
from edge_secl.store import Store

TICK_SECONDS = 0.1  # how often the outputs hear of the camera while no frame comes
log = logging.getLogger(__name__)


class Answered(NamedTuple):
    frame: Frame
    predictor: Predictor
    predictions: dict[Subject, Prediction]
    error: InputError | None = None


class Loop:
    """Making one checks the settings. `run` opens the camera and the broker."""

    def __init__(
        self, source: str | os.PathLike[str], store: str | os.PathLike[str] | None, settings: WatchSettings
    ) -> None:
        self._settings, self._questions = settings, Questions(settings.tasks, settings.regions)
        self._camera = Camera(source, settings.timeout)
        self.live, self._triggered = self._camera.source.live, self._camera.source.triggered
        self.stopping = False  # set it to end `run` between two frames
        self.frames = self.skipped = 0  # answered, and not looked at
        self._fault: str | None = None  # why frames that do come get no current answer
        self._threads = settings.threads or cores()
        self._publisher = self._table = self._keeper = None
        if settings.mqtt is not None:
            repeats = not self._triggered  # a part's answer must not be counted twice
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
            limit = parse_size(settings.keep_limit)
            self._keeper = Keeper(Path(settings.keep), limit, settings.keep_every, every_failure=self._triggered)
        if settings.csv is not None:
            self._table = Table(Path(settings.csv), self.live)

    @property
    def problem(self) -> str | None:
        return (self._camera.problem if self.live else None) or self._fault

    @property
    def lost(self) -> Counter[str]:
        """How many of what the outputs have lost so far."""
        return sum((output.lost for output in (self._publisher, self._table, self._keeper) if output), Counter())

    def run(self) -> Generator[Answer, None, None]:
        states = States(self._settings.hold, self._settings.on_change)
        with ExitStack() as stack:
            stack.callback(self._count_losses)
            stack.enter_context(self._camera.source.resume(self._settings.device_name or ""))
            stack.enter_context(self._model)
            if self._publisher:
                stack.enter_context(self._publisher)
            for answered in stack.enter_context(closing(self._live() if self.live else self._recorded())):
                if self.stopping:
                    return
                if answered is None:
                    self._idle(states)
                    continue
                reported = self._report(answered, states)
                yield from reported[:-1]
                try:
                    yield from reported[-1:]
                finally:  # a reader that stops at a frame's last answer has had them all
                    answered.frame.done()

    def _report(self, answered: Answered, states: States) -> list[Answer]:
        frame, predictor, _, error = answered
        # What is wrong from the start is an error. A task that goes later may return, and one bad file is only that.
        if error and not self.frames and not (self._triggered and isinstance(error, ImageError)):
            raise error
        answers = self._placed(answered)
        reported = states.update(answers)
        # A failure to judge lets no part through, so it is never too late.
        fresh_for = self._settings.timeout - (time.time() - frame.time if self.live and not error else 0)
        fault = str(error) if error else "The answer took longer than --timeout." if fresh_for < 0 else None
        if self._triggered and (not error or isinstance(error, ImageError)):
            fault = None  # it concerns this file alone
        if fault and fault != self._fault:
            log.warning("No current answer for %s: %s", frame.path, fault)
        self._fault = fault
        if self._publisher:
            self._publisher.update(not fault and fresh_for >= 0, list(states.current.values()), reported, fresh_for)
        if self._keeper:
            for answer in answers.values():
                self._keeper.consider(answer, partial(self._questions.lesson, predictor, frame, answer))
        if self._table:
            self._table.write(reported)
        return reported

    def _idle(self, states: States) -> None:
        if self._camera.problem:
            states.clear()
        if self._publisher:
            problem = self.problem
            self._publisher.update(None if problem == STARTING else not problem, list(states.current.values()), [])

    def _count_losses(self) -> None:
        self.skipped = max(self.skipped, self._camera.source.lost())
        for what, count in self.lost.items():
            log.warning("%d %s.", count, what)

    def _placed(self, answered: Answered) -> dict[Subject, Answer]:
        frame, _, predictions, error = answered
        self.skipped, self.frames = frame.number - self.frames, self.frames + 1
        place = {"path": frame.path, "frame": frame.number, "time": frame.time, "skipped": self.skipped}
        return {
            asked: placed(found, **place, region=asked[1], error=error and str(error))
            for asked, found in predictions.items()
        }

    def _answer(self, frame: Frame) -> Answered:
        predictor = self._model.current  # one version for the whole frame
        try:
            return Answered(frame, predictor, self._questions.answer(predictor, frame))
        except InputError as error:
            return Answered(frame, predictor, self._questions.fail(predictor), error)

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
                    yield self._answer(frame)
                elif not ended:
                    yield None
                elif camera.error:
                    raise camera.error
                else:
                    return


def _thinned(frames: Iterator[Frame], fps: float | None) -> Iterator[Frame]:
    """The first frame of each 1/fps seconds of the recording."""
    last = None
    for frame in frames:
        slot = int(frame.time * fps + 1e-3) if fps else frame.number  # times are rounded
        if slot != last:
            last = slot
            yield frame
