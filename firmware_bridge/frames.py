"""Frames: a zero, COBS(kind, number, payload, CRC-32), and a zero. Integers are little-endian."""

import zlib
from dataclasses import dataclass
from enum import IntEnum

from cobs import cobs

MAX_WIRE = 256  # with both zeros
OVERHEAD = 11  # two zeros, COBS's code byte, kind, number and CRC
MAX_PAYLOAD = MAX_WIRE - OVERHEAD
NUMBERS = 1 << 24


class Kind(IntEnum):
    HELLO = 0x01
    MIDDLE = 0x10  # the chunks of a request: bit 0 marks the first and bit 1 the last
    FIRST = 0x11
    LAST = 0x12
    ONLY = 0x13
    WELCOME = 0x81  # the bridge's frames have the top bit set, so neither side acts on an echo of its own
    ACK = 0x82
    ANSWER = 0x83
    ERROR = 0x84
    RESET = 0x85


CHUNKS = (Kind.MIDDLE, Kind.FIRST, Kind.LAST, Kind.ONLY)


@dataclass(frozen=True)
class Frame:
    kind: int
    number: int
    payload: bytes = b""

    @property
    def first(self) -> bool:
        return self.kind in (Kind.FIRST, Kind.ONLY)

    @property
    def last(self) -> bool:
        return self.kind in (Kind.LAST, Kind.ONLY)

    def encode(self) -> bytes:
        if len(self.payload) > MAX_PAYLOAD:
            raise ValueError(f"A frame holds {MAX_PAYLOAD} bytes, not {len(self.payload)}.")
        body = bytes([self.kind]) + self.number.to_bytes(3, "little") + self.payload
        return b"\0" + cobs.encode(body + checksum(body)) + b"\0"


def checksum(data: bytes | bytearray) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


class Decoder:
    """Finds the valid frames in a stream of bytes, however it is divided, and drops everything else."""

    def __init__(self) -> None:
        self._open = b""

    def feed(self, data: bytes) -> list[Frame]:
        *closed, rest = (self._open + data).split(b"\0")
        self._open = rest[:MAX_WIRE]  # what is cut is still too long for a frame, but noise cannot fill the memory
        return [frame for frame in map(_decoded, closed) if frame]


def _decoded(stuffed: bytes) -> Frame | None:
    if not OVERHEAD <= len(stuffed) + 2 <= MAX_WIRE:
        return None
    try:
        raw = cobs.decode(stuffed)
    except cobs.DecodeError:
        return None
    if checksum(raw[:-4]) != raw[-4:]:
        return None
    return Frame(raw[0], int.from_bytes(raw[1:4], "little"), raw[4:-4])
