"""What the service will take on. The defaults are those of `edge-secl serve`."""

from dataclasses import dataclass

MIB = 2**20
TEACHING_MEMORY = 800 * MIB  # the budget of the process that takes in lessons


@dataclass(frozen=True)
class Limits:
    body: int = 32 * MIB  # the bytes of one request
    pixels: int = 64_000_000  # of one image
    queue: int = 64  # requests that are running or waiting
    memory: int | None = None  # of the whole process; budget.py has the default
    decoding: int = 256 * MIB  # the bytes that decoding one image may take
    images: int = 256  # in one tensor of the Open Inference Protocol
    upload_seconds: float = 60.0
    waiting_seconds: float = 20.0  # for memory
    # Longer than the pauses of a proxy or a slow camera, so that we never close just as they send.
    idle_seconds: float = 75.0
    connections: int = 512
    lesson_seconds: float = 60.0  # how long a lesson may wait for its turn
    learning_seconds: float = 1800.0  # the same for a new task, which is learned in the background

    @property
    def bodies(self) -> int:
        """The most bytes of large requests that are held at once.

        Further ones wait unread, to leave room for decoding.
        """
        return max(2 * self.body, 64 * MIB)
