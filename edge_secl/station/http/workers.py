"""The threads that decode and infer, behind a queue of bounded length."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from edge_secl.data.images.pixels import DecodingMemoryError
from edge_secl.errors import ImageTooLargeError
from edge_secl.inference.predictor import Crop, Prediction, Predictor
from edge_secl.inference.sessions import BusyError
from edge_secl.kinds.answers import Question
from edge_secl.station.budget import Budget
from edge_secl.station.drift.parts import Look
from edge_secl.station.limits import MIB, Limits

Result = TypeVar("Result")
MOST_WORKERS = 4  # each has its own activations and decoded image; the trunk's threads fill further cores
USUAL_DECODING = 8 * MIB  # enough for a camera's frame or a JPEG photo


class Job(NamedTuple):
    predictor: Predictor
    question: Question
    image: bytes
    answer: Future[tuple[Prediction, Look]]


class Workers:
    """Call it only from the event loop. No request waits for a batch to fill: a batch is whatever has queued up."""

    def __init__(self, threads: int, batch: int, limits: Limits, budget: Budget) -> None:
        self.batch, self.budget, self._limits = batch, budget, limits
        self.pending = 0
        self._threads, self._pool = threads, ThreadPoolExecutor(min(threads, MOST_WORKERS), "infer")
        self._jobs: deque[Job] = deque()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def require_room(self) -> None:
        if self.pending >= self._limits.queue:
            raise BusyError(f"its queue of {self._limits.queue} is full")

    async def call(self, work: Callable[..., Result], *arguments: Any, memory: int = 0) -> Result:
        """`memory` is the bytes that the work takes, unless it asks the budget itself."""

        def within_budget() -> Result:
            with self.budget.taking(memory, "Reading the request", ImageTooLargeError) if memory else nullcontext():
                return work(*arguments)

        self.require_room()
        return await self._counted(self._pool.submit(within_budget))

    async def predict(self, predictor: Predictor, question: Question, image: bytes) -> tuple[Prediction, Look]:
        self.require_room()
        job = Job(predictor, question, image, Future())
        self._jobs.append(job)
        self._pool.submit(self._take)
        return await self._counted(job.answer)

    def decoded(self, decode: Callable[..., Result]) -> Result:
        """Call `decode(memory=, max_pixels=)` once the budget has room for its image. Use it in a worker thread."""
        allowed = min(USUAL_DECODING, self._limits.decoding)
        while True:
            with self.budget.taking(allowed, "Decoding the image", ImageTooLargeError):
                try:
                    return decode(memory=allowed, max_pixels=self._limits.pixels)
                except DecodingMemoryError as error:
                    if error.needed > self._limits.decoding:  # so that the refusal names the real limit
                        return decode(memory=self._limits.decoding, max_pixels=self._limits.pixels)
                    allowed = error.needed

    async def _counted(self, future: Future[Result]) -> Result:
        self.pending += 1
        try:
            return await asyncio.wrap_future(future)
        finally:
            self.pending -= 1

    def _take(self) -> None:
        """Answer one batch. It is queued once for each job, and does nothing if earlier batches took them all."""
        groups: dict[tuple[Predictor, str | None], list[tuple[Job, list[Crop]]]] = defaultdict(list)
        for job in self._waiting():
            try:
                crops = self.decoded(partial(job.predictor.crops, job.image, job.question))
            except Exception as error:  # raised again in its own request, while the rest of the batch goes on
                job.answer.set_exception(error)
            else:
                groups[job.predictor, job.question.task].append((job, crops))
        for (predictor, task), group in groups.items():
            try:
                answers = predictor.predict_crops([crops for _, crops in group], task, crowded=self._crowded())
            except Exception as error:
                for job, _ in group:
                    job.answer.set_exception(error)
            else:
                for (job, crops), answer in zip(group, answers, strict=True):
                    job.answer.set_result((answer, Look.of(predictor.crop_behind(answer, crops, task).pixels)))

    def _crowded(self) -> bool:
        """Whether there are enough requests to keep every core busy with an image of its own."""
        return self._threads <= min(self.pending, MOST_WORKERS)

    def _waiting(self) -> list[Job]:
        jobs: list[Job] = []
        with suppress(IndexError):
            while len(jobs) < self.batch:
                jobs.append(self._jobs.popleft())
        return [job for job in jobs if job.answer.set_running_or_notify_cancel()]
