"""What the service will take on. The defaults are those of `edge-secl serve`."""

from dataclasses import dataclass

MIB = 2**20


@dataclass(frozen=True)
class Limits:
    body: int = 32 * MIB  # of one request
    pixels: int = 64_000_000  # of one image
    queue: int = 64  # requests that are running or waiting to
    decoding: int = 256 * MIB  # that one image may take while it is decoded
    images: int = 256  # in one tensor of the Open Inference Protocol
    upload_seconds: float = 60.0

    @property
    def bodies(self) -> int:
        """The bytes of all requests in hand; a full queue of the largest would not fit on a board."""
        return max(4 * self.body, 128 * MIB)
