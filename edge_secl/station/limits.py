"""What the service will take on. The defaults are those of `edge-secl serve`."""

from dataclasses import dataclass

MIB = 2**20
TEACHING_MEMORY = 800 * MIB  # of the process that takes in lessons


@dataclass(frozen=True)
class Limits:
    body: int = 32 * MIB  # of one request
    pixels: int = 64_000_000  # of one image
    queue: int = 64  # requests that are running or waiting to
    memory: int | None = None  # of the whole process; budget.py has the default
    decoding: int = 256 * MIB  # that one image may take while it is decoded
    images: int = 256  # in one tensor of the Open Inference Protocol
    upload_seconds: float = 60.0
    waiting_seconds: float = 20.0  # for memory
    idle_seconds: float = 75.0  # longer than a proxy's or a slow camera's pause, which would race with a close
    connections: int = 512
    lesson_seconds: float = 60.0  # that a lesson waits for its turn
    learning_seconds: float = 1800.0  # the same for a new task, which no request waits for

    @property
    def bodies(self) -> int:
        """The bytes of all large requests in hand. Further ones wait unread, and leave the memory to decoding."""
        return max(2 * self.body, 64 * MIB)
