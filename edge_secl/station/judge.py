"""Asks a job's tasks about one frame, part or trigger."""

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from edge_secl.errors import BudgetError, EdgeSeclError, ImageError, InputError
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.kinds.answers import OTHER_JOB, UNKNOWN
from edge_secl.station import parts
from edge_secl.station.answers import Subject
from edge_secl.station.drift.parts import Look
from edge_secl.station.jobs import Job, foreign_tasks
from edge_secl.station.questions import Questions
from edge_secl.station.station import Station
from edge_secl.station.turns import Turn


class Judged(NamedTuple):
    turn: Turn
    predictor: Predictor | None
    predictions: dict[Subject, Prediction]
    looks: dict[Subject, Look]
    error: EdgeSeclError | None = None


class Judge:
    def __init__(self, station: Station, jobs: list[Job]) -> None:
        self._model, self._budget = station.model, station.budget
        self._questions = WeakKeyDictionary({job: Questions(job.tasks, job.regions) for job in jobs})
        self._foreign = {job: foreign_tasks(jobs, job) for job in jobs}
        self._last: Judged | None = None  # the last trigger's, reused by other triggers that got the same frame

    def questions(self, job: Job) -> Questions:
        """The questions of a job. They are made on demand, since the page can make a new job at any time."""
        if job not in self._questions:
            self._questions[job] = Questions(job.tasks, job.regions)
        return self._questions[job]

    def check(self, job: Job) -> None:
        """Raise now any error that the first part would meet."""
        try:
            if job.find:
                parts.finder(job.find, lambda: self._model.current)
            if job.tasks or not job.find:
                self.questions(job).check(self._model.current)
        except InputError as error:
            raise type(error)(f"Job {job.number}, {job.name}: {error}" if job.name else error) from None

    def lacks(self, job: Job) -> str | None:
        """Why no part of this job could be judged now, or None.

        It also loads the trunks, so that no part waits for them.
        """
        try:
            if job.tasks or not job.find:
                self.questions(job).check(self._model.current, load=True)
        except (InputError, BudgetError) as error:
            return str(error)
        return None

    def __call__(self, turn: Turn) -> Judged:
        last = self._last
        if turn.trigger and turn.frame and last and last.turn.frame is turn.frame and last.turn.job is turn.job:
            return last._replace(turn=turn, looks={})
        judged = self._judge(turn)
        self._last = judged if turn.trigger else None
        return judged

    def fail(self, turn: Turn, error: EdgeSeclError) -> Judged:
        predictor = self._model.loaded
        return Judged(turn, predictor, self.questions(turn.job).fail(predictor), {}, error)

    def _judge(self, turn: Turn) -> Judged:
        if turn.error or not turn.frame:
            return self.fail(turn, (ImageError if turn.box else InputError)(turn.error))
        if turn.box and not turn.job.tasks:  # parts are only counted
            return Judged(turn, None, {(None, None): Prediction(None, None, None, None, {}, None, None, 0)}, {})
        try:
            predictor = self._model.current  # one version for the whole frame
            found = self.questions(turn.job).answer(predictor, turn.frame, self._budget.spare)
        except (InputError, BudgetError) as error:
            return self.fail(turn, error.with_traceback(None))
        predictions = {subject: self._for_job(turn.job, answer) for subject, (answer, _) in found.items()}
        return Judged(turn, predictor, predictions, {subject: look for subject, (_, look) in found.items()})

    def _for_job(self, job: Job, answer: Prediction) -> Prediction:
        """Fail a picture of another product than the job's, even if the task has no pass mark."""
        if answer.other_task in self._foreign.get(job, ()):
            return replace(answer, verdict="fail", reason=OTHER_JOB)
        if job.name and answer.unknown and not answer.verdict:
            return replace(answer, verdict="fail", reason=UNKNOWN)
        return answer
