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
    """Nothing was changed. `harm` is a lesson that `force=true` would give, and `outdated` one that is too late."""

    error: str
    code: Literal["harm", "outdated"]
    cost: str | None = None  # of the harm


CONFLICTS: Any = {409: {"model": Conflict}}


class Changes:
    """Without `serve --teach`, asking it for its teacher or its trays refuses the request."""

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
        """Before a request's body is read."""
        _ = self.teacher

    def prepare(self, task: str) -> None:
        """Only a hint, so nothing waits for it. If it fails, the lesson will say why."""
        if not self._in_hand and (self._preparing is None or self._preparing.done()):
            self._preparing = self.teacher.submit(("prepare", {"task": task}))

    async def make(self, change: Change, size: int = 0) -> dict[str, Any]:
        """Returns once it is being served. Lessons that wait must leave room for the bodies of questions."""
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
    """A full disk is not the caller's fault, but its message has the remedy."""
    try:
        yield
    except (InputError, BusyError):
        raise
    except EdgeSeclError as error:
        raise HTTPException(500, str(error)) from error


async def conflict(_: Request, error: Exception) -> JSONResponse:
    error.__traceback__ = error.__cause__ = error.__context__ = None  # they hold the uploads in a cycle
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
