"""The device's side of the protocol: bytes in, bytes out. It has no port and no clock, so it outlives a connection."""

import logging
import secrets
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any, Protocol

from firmware_bridge import messages
from firmware_bridge.frames import CHUNKS, NUMBERS, Decoder, Frame, Kind, checksum
from firmware_bridge.images import MAX_BYTES, Format, Picture, WireImage
from firmware_bridge.messages import ANSWERS, REQUESTS, Answer, Code, Counts, Progress, Refusal, Request

log = logging.getLogger(__name__)


class Learner(Protocol):
    def save(self, picture: Picture, task: str | None, label: str) -> int:
        """Keep an image. Returns how many of this label wait to be learned."""

    def start(self, task: str | None) -> int:
        """Begin to learn, and return at once with the number of images."""

    def progress(self) -> Progress: ...


@dataclass(frozen=True)
class Device:
    """What the bridge asks of the model's side. Each may raise `Refusal`. A task of None was left out by the board."""

    classify: Callable[[Picture, str | None], Answer]
    model: Callable[[], tuple[int, Mapping[str, Sequence[str]]]]  # the version, and each task's classes
    learner: Learner | None = None
    # Called with the task, and any label to save under, as soon as the first chunk arrives. Refusing then saves the
    # rest of the upload.
    admit: Callable[[str | None, str | None], object] = lambda task, label: None
    default_task: str | None = None
    count: Callable[[Picture, str | None], Counts] | None = None


@dataclass(frozen=True)
class _Head:
    """What the first chunk of a request says."""

    request: Request
    size: int  # the bytes of the request before its image
    task: str | None = None
    label: str | None = None
    index: int = 0
    image: WireImage | None = None


class Host:
    def __init__(
        self, device: Device, report: Callable[[dict[str, Any]], None] = lambda _: None, number: int | None = None
    ) -> None:
        """`report` is called with the outcome of each request. Frames are numbered from `number` on.

        That is random by default, so that a frame meant for an earlier run of the bridge is not taken for a new one.
        """
        self._device, self._report = device, report
        self._number = secrets.randbelow(NUMBERS) if number is None else number
        self._decoder = Decoder()
        self._latest: tuple[Frame, Frame] | None = None  # the frame that was handled last, and its reply
        self._head: _Head | None = None
        self._received = bytearray()

    def feed(self, data: bytes) -> bytes:
        """The replies to whatever frames `data` completes."""
        return b"".join(reply.encode() for reply in map(self._reply, self._decoder.feed(data)) if reply)

    def _reply(self, frame: Frame) -> Frame | None:
        if frame.kind == Kind.HELLO:
            # A greeting reads the frame number without changing it, so every reply to a repeated greeting is still
            # right.
            self._abandon()
            saving = self._device.learner is not None
            welcome = messages.WELCOME.pack(messages.PROTOCOL, self._number, MAX_BYTES, saving)
            return Frame(Kind.WELCOME, frame.number, welcome)
        if frame.kind not in CHUNKS:
            return None
        if self._latest and frame == self._latest[0]:
            return self._latest[1]
        if frame.number != (self._number + 1) % NUMBERS:
            if frame.number == self._number:  # a used number with new bytes: the board has started over
                self._abandon()
            return Frame(Kind.RESET, frame.number)
        self._number = frame.number
        self._latest = frame, self._take(frame)
        return self._latest[1]

    def _abandon(self) -> None:
        self._head, self._received = None, bytearray()

    def _take(self, frame: Frame) -> Frame:
        if frame.first:
            self._abandon()
        self._received += frame.payload
        try:
            head = self._head = self._begin(frame.payload) if frame.first else self._head
            if head is None:
                raise Refusal(Code.BAD_REQUEST, "A chunk came without the start of its request. Send it all again.")
            if head.image:
                head.image.check(len(self._received) - head.size, whole=frame.last)
            elif not frame.last:
                raise Refusal(Code.BAD_REQUEST, "Only a request with an image may take several chunks.")
            if not frame.last:
                return Frame(Kind.ACK, frame.number)
            values, outcome = self._act(head)
            kind, body = Kind.ANSWER, ANSWERS[head.request].pack(*values) + _tail(outcome)
        except Exception as error:  # the board gets an answer, and the bridge goes on, whatever a callable does
            code = error.code if isinstance(error, Refusal) else Code.FAILED
            if not isinstance(error, Refusal):
                log.error("A request failed: %r", error)
            kind, body = Kind.ERROR, messages.ERROR.pack(code, str(error))
            outcome = {"error": str(error), "code": code.name.lower()}
        asked = next((request.name.lower() for request in Request if self._received[:1] == bytes([request])), None)
        self._report({"request": asked, **outcome})
        # The checksum of the whole request ties the reply to it, even if a board that restarted reuses a number.
        reply = Frame(kind, frame.number, checksum(self._received) + body)
        self._abandon()
        return reply

    def _begin(self, chunk: bytes) -> _Head:
        if not chunk or chunk[0] not in REQUESTS:
            raise Refusal(Code.BAD_REQUEST, f"Protocol {messages.PROTOCOL} has no such request. Update the bridge.")
        request = Request(chunk[0])
        *values, rest = REQUESTS[request].unpack(chunk[1:])
        names = [value for value in values if isinstance(value, str)]
        if any(len(name.encode()) > messages.MAX_NAME for name in names):
            raise Refusal(Code.BAD_NAME, f"A name may have {messages.MAX_NAME} bytes. Choose a shorter one.")
        if request in (Request.SAVE, Request.LEARN) and self._device.learner is None:
            raise Refusal(Code.DISABLED, "Saving and learning are off. Start the bridge with --captures DIR.")
        task = (names[0] if names else "") or self._device.default_task
        head = _Head(request, len(chunk) - len(rest), task, names[1] if request == Request.SAVE else None)
        if request in (Request.TASK, Request.CLASS):
            return replace(head, index=values[0])
        if request in (Request.CLASSIFY, Request.SAVE, Request.COUNT):
            if values[0] not in list(Format):
                known = ", ".join(f"{entry.value} {entry.name}" for entry in Format)
                raise Refusal(Code.BAD_IMAGE, f"There is no image format {values[0]}. Choose from {known}.")
            self._device.admit(head.task, head.label)
            return replace(head, image=WireImage(Format(values[0]), values[1], values[2], b""))
        return head

    def _act(self, head: _Head) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The answer's values, and what to report."""
        learner = self._device.learner
        if head.image:
            picture = replace(head.image, data=bytes(self._received[head.size :])).picture()
            if learner and head.label is not None:
                count = learner.save(picture, head.task, head.label)
                return (count,), {"task": head.task, "label": head.label, "waiting": count}
            if head.request == Request.COUNT:
                return self._count(picture, head.task)
            answer = self._device.classify(picture, head.task)
            numbers = round(answer.confidence * messages.CERTAIN), messages.UNKNOWN.index(answer.unknown)
            return (answer.class_id, *numbers, answer.version, answer.task or "", answer.label), asdict(answer)
        if learner and head.request == Request.LEARN:
            count = learner.start(head.task)
            return (count,), {"task": head.task, "images": count}
        # Progress is read before the version, so that a status that says DONE never has the version from before.
        progress = learner.progress() if learner and head.request == Request.STATUS else Progress()
        version, tasks = self._device.model()
        if head.request == Request.STATUS:
            return (version, len(tasks), *astuple(progress)), {}
        names: Sequence[str] = list(tasks)
        if head.request == Request.CLASS:
            if head.task not in tasks:
                raise Refusal(Code.NO_TASK, f"There is no task {head.task or ''!r}. Choose from: {', '.join(tasks)}.")
            names = tasks[head.task or ""]
        return (len(names), version, names[head.index] if head.index < len(names) else ""), {}

    def _count(self, picture: Picture, task: str | None) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self._device.count is None:
            raise Refusal(Code.NO_TASK, "This device counts no objects. Classify the image instead.")
        found = self._device.count(picture, task)
        if len(found.by_class) > messages.MAX_COUNTS:
            raise Refusal(Code.FAILED, f"An answer holds {messages.MAX_COUNTS} counts. Divide the task's classes.")
        verdict = list(messages.VERDICTS).index(found.verdict)
        return (sum(found.by_class), len(found.by_class), verdict, found.version), {"task": task, **asdict(found)}


def _tail(outcome: dict[str, Any]) -> bytes:
    """What follows an answer's fixed fields and texts."""
    if "by_class" in outcome:
        return struct.pack(f"<{len(outcome['by_class'])}H", *outcome["by_class"])
    return messages.VERDICTS[outcome.get("verdict")]
