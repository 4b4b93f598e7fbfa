"""Handing a request's change to the teacher, and the refusals that all such routes share."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from edge_secl.errors import EdgeSeclError, HarmError, InputError
from edge_secl.inference.sessions import BusyError
from edge_secl.station.limits import Limits
from edge_secl.station.teacher import LATE, Change, Teacher
from edge_secl.station.trays import Trays

SWITCHED_OFF = "This service cannot change its model. Start it with `edge-secl serve --teach`."


@dataclass(frozen=True)
class Conflict:
    """Nothing was changed.

    With `harm`, the lesson would do harm, and `force=true` gives it all the same. With `outdated`, what the request
    refers to has changed meanwhile.
    """

    error: str
    code: Literal["harm", "outdated"]
    cost: str | None = None  # of the harm


CONFLICTS: Any = {409: {"model": Conflict}}


class Changes:
    """The routes' way to the teacher and the trays. Without `serve --teach`, using either refuses the request."""

    def __init__(self, teacher: Teacher | None, trays: Trays | None, limits: Limits) -> None:
        self._teacher, self._trays, self._limits = teacher, trays, limits
        self._in_hand: list[int] = []  # the bytes of each change that waits or is being made
        self._preparing: Future[dict[str, Any]] | None = None

    @property
    def teacher(self) -> Teacher:
        if self._teacher is None:
            raise HTTPException(403, SWITCHED_OFF)
        return self._teacher

    @property
    def trays(self) -> Trays:
        if self._trays is None:
            raise HTTPException(403, SWITCHED_OFF)
        return self._trays

    def require(self) -> None:
        """Refuse the request if teaching is off. As a route's dependency, it does so before the body is read."""
        _ = self.teacher

    def prepare(self, task: str) -> None:
        """Have an idle teacher load the task's trunk. Nothing waits for that; if it fails, the lesson will say why."""
        if not self._in_hand and (self._preparing is None or self._preparing.done()):
            self._preparing = self.teacher.submit(("prepare", {"task": task}))

    async def make(self, change: Change, size: int = 0) -> dict[str, Any]:
        """Make the change, and return once the new version is being served.

        `size` is the bytes of its pictures. Changes that wait are limited, so that predictions keep their memory.
        """
        if len(self._in_hand) >= self._limits.queue or sum(self._in_hand) + size > self._limits.body:
            raise BusyError("other lessons are waiting")
        result = asyncio.wrap_future(queued := self.teacher.submit(change))
        self._in_hand.append(size)
        try:
            await asyncio.wait([result], timeout=self._limits.lesson_seconds)
            if queued.cancel():
                raise BusyError(LATE)
            with explained():
                return await result
        finally:
            self._in_hand.remove(size)


@contextmanager
def explained() -> Iterator[None]:
    """Report a fault of the device, such as a full disk, as a 500 that keeps its message and remedy."""
    try:
        yield
    except (InputError, BusyError):
        raise
    except EdgeSeclError as error:
        raise HTTPException(500, str(error)) from error


async def conflict(_: Request, error: Exception) -> JSONResponse:
    # These links form a reference cycle that would keep the uploaded pictures in memory.
    error.__traceback__ = error.__cause__ = error.__context__ = None
    refusal = Conflict(str(error), "outdated")
    if isinstance(error, HarmError):
        remedy = "Nothing was changed. To go ahead all the same, send it again with force=true."
        refusal = Conflict(f"{error} {remedy}", "harm", str(error))
    return JSONResponse(asdict(refusal), 409)


def teacher_of(request: Request, named: str | None) -> str | None:
    """Who a lesson is listed under."""
    return named or (request.client.host if request.client else None)


def unquoted(key: str | None) -> str | None:
    """The specification of `Idempotency-Key` puts its value in quotes, and most clients do not."""
    return key[1:-1] if key and key[0] == key[-1] == '"' else key
