"""The frames of a live stream. One thread only receives, so a slow decoder leaves no backlog in the socket."""

import errno
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import av
from av.container import InputContainer

from edge_secl.data.images.video import Decoded, display_of, pixel_aspect, video_stream
from edge_secl.station.sources.source import Frame, Frames

PROMPT = {"analyzeduration": "1", "fpsprobesize": "0"}  # FFmpeg's defaults hold the first five seconds back
BEHIND = 4  # if this many packets are waiting when a key frame arrives, the decoder skips to that
MOST_WAITING = 300  # the same limit for a stream without key frames
TICK_SECONDS = 0.1
POLL_SECONDS = 0.005


@dataclass
class _Inbox:
    packets: deque[tuple[av.Packet, float]] = field(default_factory=deque)  # each with the time of its arrival
    changed: threading.Condition = field(default_factory=threading.Condition)
    codec: av.VideoCodecContext | None = None
    aspect: float = 1
    dropped: int = 0
    ended: bool = False
    error: Exception | None = None
    abandoned: bool = False

    def put(self, packet: av.Packet) -> None:
        with self.changed:
            if len(self.packets) >= (BEHIND if packet.is_keyframe else MOST_WAITING):
                self.dropped += len(self.packets)
                self.packets.clear()
            self.packets.append((packet, time.time()))
            self.changed.notify()

    def take(self) -> tuple[av.Packet, float] | None:
        with self.changed:
            self.changed.wait_for(lambda: self.packets or self.ended, TICK_SECONDS)
            return self.packets.popleft() if self.packets else None


def read_stream(
    connect: Callable[[], InputContainer], name: str, *, timeout: float = math.inf, device: bool = False
) -> Frames:
    """The frames of a stream. `timeout` is the connection's. `device` is for a driver opened as non-blocking."""
    inbox, decoded, display = _Inbox(), 0, None
    threading.Thread(target=_receive, args=(connect, name, inbox, timeout, device), daemon=True).start()
    try:
        while not inbox.ended or inbox.packets:
            if (taken := inbox.take()) is None or inbox.codec is None:
                yield None
                continue
            packet, arrived = taken
            try:
                frames = inbox.codec.decode(packet)
            except av.InvalidDataError:  # as is usual until the first key frame
                frames = []
                yield None
            for frame in frames:
                display = display or display_of(frame, inbox.aspect, name)
                number, decoded = decoded + inbox.dropped, decoded + 1
                if not frame.is_corrupt:
                    yield Frame.of(Decoded(frame, display, number, arrived), name)
        if inbox.error:
            raise inbox.error
    finally:
        inbox.abandoned = True


def _receive(connect: Callable[[], InputContainer], name: str, inbox: _Inbox, timeout: float, device: bool) -> None:
    try:
        with connect() as container:
            stream = video_stream(container, name)
            inbox.codec, inbox.aspect = stream.codec_context, pixel_aspect(stream)
            asked = time.monotonic()
            for packet in _polled(container, stream) if device else container.demux(stream):
                if inbox.abandoned:
                    break
                # After a time-out, FFmpeg hands over what its parser still held. That old frame must not pass for a new
                # one.
                if time.monotonic() - asked >= timeout:
                    raise TimeoutError(errno.ETIMEDOUT, f"no frame for {timeout:g} s")
                # A driver gives a damaged frame as an empty packet, which a decoder takes for the end of the stream.
                if packet.size:
                    if not packet.is_corrupt:  # the connection broke in the middle of it
                        inbox.put(packet)
                    asked = time.monotonic()
            inbox.put(av.Packet())
    except Exception as error:  # raised again where the frames are read
        inbox.error = error
    finally:
        with inbox.changed:
            inbox.ended = True
            inbox.changed.notify()


def _polled(container: InputContainer, stream: av.VideoStream) -> Iterator[av.Packet]:
    """A device's packets, and an empty one whenever it has none ready."""
    while True:
        try:
            yield _copy(next(container.demux(stream)))
        except BlockingIOError:
            time.sleep(POLL_SECONDS)
            yield av.Packet()


def _copy(packet: av.Packet) -> av.Packet:
    """A copy of the packet. The original lies in the driver's memory, and must be freed before the device is closed."""
    if not packet.size:
        return av.Packet()
    copy = av.Packet(packet.size)
    copy.update(bytes(packet))
    copy.is_keyframe = packet.is_keyframe
    return copy
