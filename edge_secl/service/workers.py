"""The threads that decode and infer, behind a queue of bounded length."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from starlette.exceptions import HTTPException

from edge_secl.inference.answers import Crop, Question
from edge_secl.inference.predictor import Prediction, Predictor
from edge_secl.service.limits import Limits

Result = TypeVar("Result")


class Job(NamedTuple):
    predictor: Predictor
    question: Question
    image: bytes
    answer: Future[Prediction]


def busy(cause: str) -> HTTPException:
    return HTTPException(503, f"The service is busy: {cause}. Try again in a moment.", {"Retry-After": "1"})


class Workers:
    """Called from the event loop alone. No request waits for company: a batch is what piled up meanwhile."""

    def __init__(self, threads: int, batch: int, limits: Limits) -> None:
        self.batch, self._limits = batch, limits
        self.pending = 0
        self._pool = ThreadPoolExecutor(threads, "infer")
        self._jobs: deque[Job] = deque()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def require_room(self) -> None:
        if self.pending >= self._limits.queue:
            raise busy(f"its queue of {self._limits.queue} is full")

    async def call(self, work: Callable[..., Result], *arguments: Any) -> Result:
        self.require_room()
        return await self._counted(self._pool.submit(work, *arguments))

    async def predict(self, predictor: Predictor, question: Question, image: bytes) -> Prediction:
        self.require_room()
        job = Job(predictor, question, image, Future())
        self._jobs.append(job)
        self._pool.submit(self._take)
        return await self._counted(job.answer)

    async def _counted(self, future: Future[Result]) -> Result:
        self.pending += 1
        try:
            return await asyncio.wrap_future(future)
        finally:
            self.pending -= 1

    def _take(self) -> None:
        """Runs once for each job, and finds nothing to do when an earlier batch took it along."""
        groups: dict[tuple[Predictor, str | None], list[tuple[Job, list[Crop]]]] = defaultdict(list)
        limits = {"max_pixels": self._limits.pixels, "memory": self._limits.decoding}
        for job in self._waiting():
            try:
                crops = job.predictor.crops(job.image, job.question, **limits)
            except Exception as error:  # raised again in its own request, while the rest of the batch goes on
                job.answer.set_exception(error)
            else:
                groups[job.predictor, job.question.task].append((job, crops))
        for (predictor, task), group in groups.items():
            try:
                answers = predictor.predict_crops([crops for _, crops in group], task)
            except Exception as error:
                for job, _ in group:
                    job.answer.set_exception(error)
            else:
                for (job, _), answer in zip(group, answers, strict=True):
                    job.answer.set_result(answer)

    def _waiting(self) -> list[Job]:
        jobs: list[Job] = []
        with suppress(IndexError):
            while len(jobs) < self.batch:
                jobs.append(self._jobs.popleft())
        return [job for job in jobs if job.answer.set_running_or_notify_cancel()]
