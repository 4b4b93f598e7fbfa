"""The station's loop: take the frame that the trigger chooses, answer it, and tell the outputs."""

import logging
import os
import time
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import NamedTuple

from edge_secl.core.threads import in_parallel
from edge_secl.device.memory import parse_size
from edge_secl.errors import BudgetError, EdgeSeclError, ImageError, InputError
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.station.answers import Answer, States, Subject, placed
from edge_secl.station.camera import STARTING
from edge_secl.station.controls import Controls
from edge_secl.station.drift.parts import Look
from edge_secl.station.drift.track import Report
from edge_secl.station.jobs import jobs_of
from edge_secl.station.limits import Limits
from edge_secl.station.outputs import OUTPUTS
from edge_secl.station.outputs.output import News
from edge_secl.station.questions import Questions
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Frame
from edge_secl.station.station import Station
from edge_secl.station.triggers import TRIGGERS, Chosen

log = logging.getLogger(__name__)


class Answered(NamedTuple):
    frame: Frame
    predictor: Predictor
    predictions: dict[Subject, Prediction]
    looks: dict[Subject, Look]
    error: EdgeSeclError | None = None


class Loop:
    """Making one checks the settings. `run` opens the camera and the outputs."""

    def __init__(
        self, source: str | os.PathLike[str], store: str | os.PathLike[str] | None, settings: WatchSettings
    ) -> None:
        self._settings, self._questions = settings, Questions(settings.tasks, settings.regions)
        self._states = States(settings.hold, settings.on_change)
        self._station = station = Station(
            store,
            source,
            provider=settings.provider,
            threads=settings.threads,
            limits=None if settings.memory_budget is None else Limits(memory=parse_size(settings.memory_budget)),
            timeout=settings.timeout,
            watched=True,
        )
        assert station.camera
        self._camera, self.source = station.camera, station.camera.source
        self.stopping = False  # set it to end `run` between two frames
        self.frames = self.skipped = 0  # answered, and not looked at
        self._fault: str | None = None  # why frames that do come get no current answer
        self._questions.check(station.model.current)
        station.budget.check()
        self.controls = Controls(jobs_of(settings), settings.timeout, settings.trigger)
        self._outputs = [output for make in OUTPUTS if (output := make(settings, self.source, self.controls))]

    @property
    def problem(self) -> str | None:
        return (self._camera.problem if self.source.live else None) or self._fault

    @property
    def lost(self) -> Counter[str]:
        """How many of what the outputs have lost so far."""
        return sum((output.lost for output in self._outputs), Counter())

    @property
    def drift(self) -> list[Report]:
        return self._station.drift.reports()

    def run(self) -> Generator[Answer, None, None]:
        trigger = next(trigger for trigger, applies in TRIGGERS if applies(self.source, self._settings))
        with self._station as station:
            station.callback(self._count_losses)
            frames = station.enter_context(trigger(self._camera, self._settings))
            for output in self._outputs:
                station.enter_context(output)
            for answered in station.enter_context(closing(self._answers(frames))):
                if self.stopping:
                    return
                if answered is None:
                    self._idle()
                    continue
                reported = self._report(answered)
                yield from reported[:-1]
                try:
                    yield from reported[-1:]
                finally:  # a reader that stops at a frame's last answer has had them all
                    answered.frame.done()

    def _report(self, answered: Answered) -> list[Answer]:
        frame, predictor, predictions, looks, error = answered
        # What is wrong from the start is an error. A task that goes later may return, and one bad file is only that.
        if error and not self.frames and not (self.source.triggered and isinstance(error, ImageError)):
            raise error
        for subject, look in looks.items():
            self._station.drift.observe(predictions[subject], look, subject[1])
        answers = self._placed(answered)
        reported = self._states.update(answers)
        # A failure to judge lets no part through, so it is never too late.
        fresh_for = self._settings.timeout - (time.time() - frame.time if self.source.live and not error else 0)
        fault = str(error) if error else "The answer took longer than --timeout." if fresh_for < 0 else None
        if self.source.triggered and (not error or isinstance(error, ImageError)):
            fault = None  # it concerns this file alone
        if fault and fault != self._fault:
            log.warning("No current answer for %s: %s", frame.path, fault)
        self._fault = fault
        pictures = [(each, partial(self._questions.lesson, predictor, frame, each)) for each in answers.values()]
        self._tell(News(not fault and fresh_for >= 0, [*self._states.current.values()], reported, fresh_for, pictures))
        return reported

    def _idle(self) -> None:
        if self._camera.problem:
            self._states.clear()
        problem = self.problem
        self._tell(News(None if problem == STARTING else not problem, [*self._states.current.values()]))

    def _tell(self, news: News) -> None:
        news = news._replace(drift=self.drift)
        for output in self._outputs:
            output.tell(news)

    def _count_losses(self) -> None:
        self.skipped = max(self.skipped, self.source.lost())
        for what, count in self.lost.items():
            log.warning("%d %s.", count, what)

    def _placed(self, answered: Answered) -> dict[Subject, Answer]:
        frame, _, predictions, _, error = answered
        self.skipped, self.frames = frame.number - self.frames, self.frames + 1
        place = {"path": frame.path, "frame": frame.number, "time": frame.time, "skipped": self.skipped}
        return {
            asked: placed(type(found), vars(found) | place | {"region": asked[1], "error": error and str(error)})
            for asked, found in predictions.items()
        }

    def _answers(self, frames: Chosen) -> Generator[Answered | None, None, None]:
        if self.source.live:
            yield from (self._answer(frame) if frame else None for frame in frames)
        else:
            yield from in_parallel(self._answer, filter(None, frames), self._station.threads)

    def _answer(self, frame: Frame) -> Answered:
        predictor = self._station.model.current  # one version for the whole frame
        try:
            found = self._questions.answer(predictor, frame, self._station.budget.spare)
        except (InputError, BudgetError) as error:
            return Answered(frame, predictor, self._questions.fail(predictor), {}, error)
        looks = {subject: look for subject, (_, look) in found.items()}
        return Answered(frame, predictor, {subject: answer for subject, (answer, _) in found.items()}, looks)
