"""What requests and answers hold: fixed fields, then UTF-8 texts that each end with a zero, then any image."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

PROTOCOL = 1
MAX_NAME = 100  # bytes, so that a task and a label fit in one frame beside the fixed fields
MAX_MESSAGE = 200
MAX_COUNTS = 100  # classes whose counts fit in one frame
CERTAIN = 10_000  # a confidence of 1 on the wire


class Request(IntEnum):
    TASK = 1  # TASK, CLASS and STATUS change nothing, so they are safe to repeat
    CLASS = 2
    STATUS = 3
    CLASSIFY = 4
    SAVE = 5
    LEARN = 6
    COUNT = 7


class Code(IntEnum):
    """Why the bridge refused a request."""

    BAD_REQUEST = 1
    BAD_IMAGE = 2
    TOO_LARGE = 3
    NO_TASK = 4
    DISABLED = 5
    BAD_NAME = 6
    FULL = 7
    BUSY = 8
    NOTHING_NEW = 9
    FAILED = 10


class Learning(IntEnum):
    IDLE = 0
    RUNNING = 1
    DONE = 2
    FAILED = 3


class BridgeError(Exception):
    """The message names the cause and the remedy."""


class Refusal(BridgeError):
    """Raised on the device, carried by an ERROR frame, and raised again by the client."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Answer:
    task: str | None
    class_id: int
    label: str
    confidence: float
    unknown: bool | None
    version: int
    verdict: str | None = None  # "pass" or "fail", from a task with a pass mark


@dataclass(frozen=True)
class Counts:
    by_class: list[int]  # the objects that were found, by class id
    version: int
    verdict: str | None = None


@dataclass(frozen=True)
class Progress:
    """How saving and learning stand."""

    learning: Learning = Learning.IDLE
    waiting: int = 0  # saved images that are not learned yet
    free_kib: int = 0
    message: str = ""


@dataclass(frozen=True)
class Layout:
    """`fields` is a `struct` format. `texts` gives the most bytes of each text; a longer one is cut."""

    fields: str
    texts: tuple[int, ...] = ()

    def pack(self, *values: Any) -> bytes:
        split = len(values) - len(self.texts)
        texts = (_cut(text, most) + b"\0" for text, most in zip(values[split:], self.texts, strict=True))
        return struct.pack("<" + self.fields, *values[:split]) + b"".join(texts)

    def unpack(self, data: bytes) -> tuple[Any, ...]:
        """The values, followed by any further bytes."""
        size = struct.calcsize("<" + self.fields)
        *texts, rest = data[size:].split(b"\0", len(self.texts))
        if len(data) < size or len(texts) < len(self.texts):
            raise Refusal(Code.BAD_REQUEST, "The message ends too early. Compare it with the protocol's tables.")
        try:
            return *struct.unpack_from("<" + self.fields, data), *(text.decode() for text in texts), rest
        except UnicodeDecodeError as error:
            raise Refusal(Code.BAD_NAME, "A name is not UTF-8. Save the firmware's source as UTF-8.") from error


def _cut(text: str, most: int) -> bytes:
    return text.replace("\0", " ").encode(errors="replace")[:most].decode(errors="ignore").encode()


WELCOME = Layout("BIIB")  # protocol, the last frame number, the most bytes of an image, whether saving is on
ERROR = Layout("B", (MAX_MESSAGE,))
REQUESTS = {
    Request.TASK: Layout("H"),  # index
    Request.CLASS: Layout("H", (MAX_NAME,)),  # index, task
    Request.STATUS: Layout(""),
    Request.CLASSIFY: Layout("BHH", (MAX_NAME,)),  # format, width, height, task
    Request.SAVE: Layout("BHH", (MAX_NAME, MAX_NAME)),  # format, width, height, task, label
    Request.LEARN: Layout("", (MAX_NAME,)),  # task
    Request.COUNT: Layout("BHH", (MAX_NAME,)),  # as for CLASSIFY
}
ANSWERS = {
    Request.TASK: Layout("HI", (MAX_NAME,)),  # count, version, name
    Request.CLASS: Layout("HI", (MAX_NAME,)),
    Request.STATUS: Layout("IHBII", (MAX_MESSAGE,)),  # version, tasks, then `Progress`
    Request.CLASSIFY: Layout("HHBI", (MAX_NAME, MAX_NAME)),  # class id, confidence, unknown, version, task, label
    Request.SAVE: Layout("I"),  # images of this label that wait
    Request.LEARN: Layout("I"),  # images that it learns from
    Request.COUNT: Layout("HHBI"),  # objects, classes, verdict, version; a u16 for each class follows
}
UNKNOWN = (False, True, None)  # by its byte on the wire
VERDICTS = {None: b"", "pass": b"\1", "fail": b"\2"}  # after the label, where older firmware does not look
