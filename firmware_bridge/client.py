"""The board's side of the protocol, in Python. It sends the same bytes as the C source."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from firmware_bridge import messages
from firmware_bridge.frames import MAX_PAYLOAD, MAX_WIRE, NUMBERS, Decoder, Frame, Kind, checksum
from firmware_bridge.images import WireImage
from firmware_bridge.messages import (
    ANSWERS,
    REQUESTS,
    Answer,
    BridgeError,
    Code,
    Counts,
    Learning,
    Progress,
    Refusal,
    Request,
)

PATIENCE = 10.0  # seconds for one frame; long enough for a board that resets when its port is opened
THINKING = 0.25  # seconds that the bridge may take before a frame is sent again


class LinkError(BridgeError):
    """No answer came. Whether the bridge acted is not known."""


class Line(Protocol):
    def write(self, data: bytes) -> None: ...

    def read(self) -> bytes:
        """What has arrived, after a short wait at most."""


@dataclass(frozen=True)
class Status:
    version: int  # 0 while there is no model
    tasks: int
    progress: Progress


class Client:
    def __init__(
        self, line: Line, baud: int = 115200, patience: float = PATIENCE, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._line, self._patience, self._clock = line, patience, clock
        self._retry = THINKING + 2 * MAX_WIRE * 10 / baud  # a full frame each way, at ten bits a byte
        self._decoder = Decoder()
        self._number, self._greeted = 0, False
        self.saving = False  # whether the bridge has a capture folder, as it said in its welcome

    def hello(self) -> None:
        """Greet the bridge. Requests do this by themselves, so call it only to check that a bridge is there."""
        self._greeted = False
        self._number = (self._number + 1 + int(self._clock() * 1000)) % NUMBERS  # differs from any earlier greeting's
        welcome, _ = self._exchange(Frame(Kind.HELLO, self._number, bytes([messages.PROTOCOL])), b"")
        if welcome.payload[:1] != bytes([messages.PROTOCOL]):
            raise LinkError(
                f"The bridge does not speak protocol {messages.PROTOCOL}. Install one release on both ends."
            )
        _, number, _, saving, _ = messages.WELCOME.unpack(welcome.payload)
        self._number, self.saving, self._greeted = number, bool(saving), True

    def classify(self, image: WireImage, task: str | None = None) -> Answer:
        found = self._ask(Request.CLASSIFY, image.format, image.width, image.height, task or "", data=image.data)
        class_id, confidence, unknown, version, task, label, rest = found
        verdict = next((name for name, byte in messages.VERDICTS.items() if byte == rest[:1]), None)
        judged = confidence / messages.CERTAIN, messages.UNKNOWN[unknown]
        return Answer(task or None, class_id, label, *judged, version, verdict)

    def count(self, image: WireImage, task: str | None = None) -> Counts:
        found = self._ask(Request.COUNT, image.format, image.width, image.height, task or "", data=image.data)
        _, classes, verdict, version, rest = found
        *by_class, _ = messages.Layout("H" * classes).unpack(rest)
        return Counts(by_class, version, list(messages.VERDICTS)[verdict])

    def save(self, image: WireImage, task: str | None, label: str) -> int:
        """Returns how many images of this label wait to be learned."""
        return self._ask(Request.SAVE, image.format, image.width, image.height, task or "", label, data=image.data)[0]

    def learn(self, task: str | None = None) -> int:
        """Returns the number of images as soon as learning has begun. `status` tells how it ends."""
        return self._ask(Request.LEARN, task or "")[0]

    def status(self) -> Status:
        version, tasks, learning, *rest, _ = self._ask(Request.STATUS)
        return Status(version, tasks, Progress(Learning(learning), *rest))

    def tasks(self) -> list[str]:
        return self._list(Request.TASK)

    def classes(self, task: str | None = None) -> list[str]:
        return self._list(Request.CLASS, task or "")

    def _list(self, request: Request, *task: str) -> list[str]:
        names: list[str] = []
        listed = None
        while True:
            count, version, name, _ = self._ask(request, len(names), *task)
            if names and version != listed:  # the model changed midway
                names = []
                continue
            names, listed = [*names, name], version
            if len(names) >= count:
                return names[:count]

    def _ask(self, request: Request, *values: Any, data: bytes = b"") -> tuple[Any, ...]:
        """Send a request. Returns the answer's values, followed by any further bytes."""
        if any(isinstance(v, str) and len(v.encode(errors="replace")) > messages.MAX_NAME for v in values):
            raise Refusal(Code.BAD_NAME, f"A name may have {messages.MAX_NAME} bytes. Give a shorter one.")
        whole = bytes([request]) + REQUESTS[request].pack(*values) + data
        for start in range(0, len(whole), MAX_PAYLOAD):
            reply = self._send_chunk(whole, start)
            if reply.kind == Kind.ERROR:
                code, message, _ = messages.ERROR.unpack(reply.payload[4:])
                raise Refusal(Code(code) if code in list(Code) else Code.FAILED, message)
        return ANSWERS[request].unpack(reply.payload[4:])

    def _send_chunk(self, whole: bytes, start: int) -> Frame:
        end = start + MAX_PAYLOAD
        kind = Kind.MIDDLE | (start == 0) | (end >= len(whole)) << 1
        for _ in range(2):
            if not self._greeted:
                self.hello()
            self._number = (self._number + 1) % NUMBERS
            reply, sends = self._exchange(Frame(kind, self._number, whole[start:end]), memoryview(whole)[:end])
            if reply.kind != Kind.RESET:
                return reply
            self._greeted = False
            # The bridge has restarted. Sending again is safe only for a request's first chunk, and only if the old
            # bridge cannot already have acted on it.
            if start or (kind == Kind.ONLY and sends > 1 and whole[0] > Request.STATUS):
                break
        raise LinkError("The bridge restarted during the request. Send it again.")

    def _exchange(self, frame: Frame, so_far: bytes | memoryview) -> tuple[Frame, int]:
        """Send `frame` until its reply comes. Returns the reply, and how many times the frame was sent."""
        sends, started = 0, self._clock()
        while self._clock() - started < self._patience:
            sends, sent = sends + 1, self._clock()
            self._line.write(frame.encode())
            while self._clock() - sent < self._retry:
                for reply in self._decoder.feed(self._line.read()):
                    if _replies_to(frame, so_far, reply):
                        return reply, sends
        self._greeted = False
        raise LinkError(
            f"No answer in {self._patience:g} s. Check that `edge-secl bridge` runs on the other end of this line, "
            "at the same --baud."
        )


def _replies_to(frame: Frame, so_far: bytes | memoryview, reply: Frame) -> bool:
    if reply.number != frame.number:
        return False
    if frame.kind == Kind.HELLO:
        return reply.kind == Kind.WELCOME
    if reply.kind == Kind.ERROR or (reply.kind == Kind.ANSWER and frame.last):
        return reply.payload[:4] == checksum(bytes(so_far))
    return reply.kind == Kind.RESET or (reply.kind == Kind.ACK and not frame.last)
