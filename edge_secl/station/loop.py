"""The station's loop: take what the trigger chooses, judge it, and tell the outputs."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import partial

from PIL import Image

from edge_secl.core.threads import in_parallel
from edge_secl.errors import ImageError, InputError
from edge_secl.kinds.answers import OTHER_JOB
from edge_secl.station.answers import Answer, States, Subject, placed
from edge_secl.station.camera import STARTING
from edge_secl.station.controls import Controls
from edge_secl.station.drift.track import Report
from edge_secl.station.jobs import Job, LastJob
from edge_secl.station.judge import Judge, Judged
from edge_secl.station.outputs import OUTPUTS
from edge_secl.station.outputs.output import News
from edge_secl.station.results import Result
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Frame
from edge_secl.station.station import Station
from edge_secl.station.triggers import TRIGGERS
from edge_secl.station.turns import Chosen, Line, Turn

LATE = "The answer took longer than --timeout."
log = logging.getLogger(__name__)


class Loop:
    """Making one checks the settings. `run` opens the camera and the outputs."""

    def __init__(self, station: Station, settings: WatchSettings, jobs: list[Job], patient: bool = False) -> None:
        """A `patient` loop starts even if the model cannot answer yet."""
        assert station.camera
        self._station, self._settings, self._patient = station, settings, patient
        self._camera, self.source = station.camera, station.camera.source
        self._judge, self._states = Judge(station, jobs), States(settings.hold, settings.on_change)
        self.by_part = bool(jobs[0].find or settings.trigger)  # it judges parts or triggers, not every frame
        self._separate = self.by_part or self.source.triggered  # each turn shows a different part
        self.opened = threading.Event()  # `run` has opened the camera and the outputs
        self.stopping = False  # set it to end `run` between two results
        self.frames = self.skipped = 0  # frames answered, and frames passed over
        self._results = 0
        self._fault: str | None = None  # why frames that do come get no current answer
        if not patient:
            for job in jobs:
                self._judge.check(job)
        station.budget.check()
        last = None if settings.config is None else LastJob(settings.config, settings.device_name)
        self.controls = Controls(jobs, settings.timeout, settings.trigger, last)
        self._job = self.controls.job  # the job of the current answers
        self.outputs = [output for make in OUTPUTS if (output := make(settings, self.source, self.controls))]

    @property
    def problem(self) -> str | None:
        return (self._camera.problem if self.source.live else None) or self._fault

    @property
    def lost(self) -> Counter[str]:
        """How many of what the outputs have lost so far."""
        return sum((output.lost for output in self.outputs), Counter())

    @property
    def drift(self) -> list[Report]:
        return self._station.drift.reports()

    def run(self) -> Generator[Answer, None, None]:
        """Yield the answers. The station must have been entered."""
        line = Line(self._camera, self._settings, self.controls, self._station.model)
        trigger = next(trigger for trigger, applies in TRIGGERS if applies(line))
        with ExitStack() as stack:
            stack.callback(self._count_losses)
            stack.callback(self.controls.stop)
            self._look_ahead()
            self._beat()
            chosen = stack.enter_context(trigger(line))
            for output in self.outputs:
                stack.enter_context(output)
            stack.callback(self.controls.stop)  # while the outputs can still pass it on
            self.opened.set()
            for judged in stack.enter_context(closing(self._judged(chosen))):
                if self.stopping:
                    yield from self._report(judged) if judged and self.by_part else ()  # a part comes only once
                    break
                yield from self._report_refused()
                if judged is None:
                    self._idle()
                    continue
                reported = self._report(judged)
                yield from reported[:-1]
                try:
                    yield from reported[-1:]
                finally:  # the frame is done even if the reader stops at its last answer
                    if judged.turn.frame:
                        judged.turn.frame.done()
            self.controls.stop()
            yield from self._report_refused()

    def _judged(self, chosen: Chosen) -> Generator[Judged | None, None, None]:
        turns = (Turn(each, self.controls.job) if isinstance(each, Frame) else each for each in chosen)
        if self.source.live or self.by_part:
            yield from (self._judge(turn) if turn else None for turn in turns)
        else:
            yield from in_parallel(self._judge, filter(None, turns), self._station.threads)

    def _report(self, judged: Judged) -> list[Answer]:
        turn, predictor, predictions, looks, error = judged
        frame, separate = turn.frame, self._separate
        # An error on the very first frame ends the run. Later ones do not, since a missing task may come back. Nor does
        # an error that concerns one part alone.
        alone = self.by_part or (separate and isinstance(error, ImageError))
        if error and not (self.frames or alone or self._patient):
            raise error
        for subject, look in looks.items():
            if predictions[subject].reason != OTHER_JOB:  # or it would advise teaching the wrong product
                self._station.drift.observe(predictions[subject], look, subject[1])
        self._count(turn)
        answers = self._placed(judged, self._results + 1)
        self._follow(turn.job)
        reported = self._states.update(answers)
        # A failure to judge lets no part through, so it never counts as late.
        since = frame.time if frame and not turn.box else turn.since
        fresh_for = self._settings.timeout - (time.time() - since if self.source.live and not error else 0)
        fault = str(error) if error else LATE if fresh_for < 0 else None
        if separate and isinstance(error, ImageError):
            fault = None  # it concerns this part alone
        if not separate:
            self._set_fault(fault)
        self._look_ahead()
        # A lasting fault is already shown, and needs no alarm. A folder's files are never late.
        if fault and separate and frame and not self.problem and (error or self.by_part):
            self.controls.alarm(fault)
        self._beat()
        news = News(not self.problem and fresh_for >= 0, [*self._states.current.values()], reported, fresh_for)
        cut = frame.image if frame and turn.box and isinstance(frame.image, Image.Image) else None
        if frame and (cut or not turn.box):  # a part that overflowed the queue has lost its picture
            lesson = partial(self._judge.questions(turn.job).lesson, predictor, frame)
            news = news._replace(pictures=[(x, partial(lesson, x)) for x in answers.values()], cut=cut)
        if separate or (reported and self._states.complete):
            self._results += 1
            said, moment = [*answers.values()] if separate else news.current, frame.time if frame else turn.since
            result = Result(
                self._results, turn.job, moment, said, str(error) if error else None, turn.box, turn.trigger
            )
            self.controls.record(result)
            news = news._replace(result=result)
        self._tell(news)
        if turn.trigger and news.result:
            turn.trigger.told.set_result(news.result)
        return reported

    def _report_refused(self) -> list[Answer]:
        """Report the triggers that were refused to the outputs. Their callers have had their failures already."""
        answers: list[Answer] = []
        while self.controls.refused:
            result = self.controls.refused.popleft()
            judged = self._judge.fail(Turn(None, result.job, trigger=result.trigger), InputError(result.error))
            answers += self._placed(judged, result.number).values()
        if answers:
            self._tell(News(not self.problem, [*self._states.current.values()], answers))
        return answers

    def _idle(self) -> None:
        self._follow(self.controls.job)
        if self._camera.problem and self.source.live:
            self._states.clear()
        self._look_ahead()
        self._beat()
        problem = self.problem
        self._tell(News(None if problem == STARTING else not problem, [*self._states.current.values()]))

    def _follow(self, job: Job) -> None:
        if job is not self._job:
            self._job = job
            self._states.clear()

    def _look_ahead(self) -> None:
        """Check that the next part could be judged, so that a fault shows, and clears, without waiting for a part."""
        if self._separate:
            self._set_fault(self.controls.blind or self._judge.lacks(self.controls.job))

    def _set_fault(self, fault: str | None) -> None:
        if fault and fault != self._fault:
            log.warning("No current answer for %s: %s", self.source.name, fault)
        self._fault = fault

    def _beat(self) -> None:
        camera = self._camera.problem if self.source.live else None
        self.controls.beat(f"The camera gives no picture: {camera}." if camera else self._fault)

    def _tell(self, news: News) -> None:
        news = news._replace(drift=self.drift, complete=self._states.complete)
        for output in self.outputs:
            output.tell(news)

    def _count(self, turn: Turn) -> None:
        if turn.frame:
            self.skipped = turn.skipped if turn.box else max(self.skipped, turn.frame.number - self.frames)
            self.frames += 1

    def _count_losses(self) -> None:
        self.skipped = max(self.skipped, self.source.lost())
        for what, count in self.lost.items():
            log.warning("%d %s.", count, what)

    def _placed(self, judged: Judged, number: int) -> dict[Subject, Answer]:
        turn, frame = judged.turn, judged.turn.frame
        place: dict[str, object] = {
            "path": frame.path if frame else self.source.name,
            "frame": frame and frame.number,
            "time": frame.time if frame else turn.since,
            "skipped": self.skipped,
            "error": str(judged.error) if judged.error else None,
            "job": turn.job.name,
        }
        if turn.box:
            place |= {"part": number, "box": turn.box}
        if turn.trigger:
            place |= {"trigger": number, "trigger_id": turn.trigger.id}
        return {
            asked: placed(type(found), vars(found) | place | {"region": asked[1]})
            for asked, found in judged.predictions.items()
        }
