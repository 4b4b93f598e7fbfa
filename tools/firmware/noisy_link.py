"""A simulated line that damages bytes, and a trial that checks every answer and action that crosses it."""

import hashlib
import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from firmware_bridge.client import Client, LinkError
from firmware_bridge.frames import NUMBERS
from firmware_bridge.host import Device, Host
from firmware_bridge.images import PIXEL_BYTES, Format, Picture, WireImage
from firmware_bridge.messages import CERTAIN, UNKNOWN, Answer, Progress, Refusal
from tools.firmware.boards import Command

Exchange = Callable[[bytes], bytes]  # from a frame that the board writes to the bytes that then reach it
Board = Callable[[Sequence[Command], Exchange], list[list[str]]]


class Recorder:
    """A device whose answer is a hash of the pixels, so that one wrong byte shows, and which notes every action."""

    def __init__(self) -> None:
        self.actions: list[tuple[str, str | None, str]] = []
        self.device = Device(self.classify, lambda: (7, {"lamps": ["amber", "grün"], "parts": ["nut"]}), self)

    def classify(self, picture: Picture, task: str | None) -> Answer:
        self.actions.append(("classify", task, digest(picture)))
        return Answer(task, 258, digest(picture), 0.9375, False, 7)

    def save(self, picture: Picture, task: str | None, label: str) -> int:
        self.actions.append(("save", task, digest(picture)))
        return len(label)

    def start(self, task: str | None) -> int:
        self.actions.append(("learn", task, ""))
        return len(task or "")

    def progress(self) -> Progress:
        return Progress(waiting=3, free_kib=70_000, message="Idle.")


def digest(picture: Picture) -> str:
    return hashlib.sha256(bytes(picture)).hexdigest()[:12]


class LockstepLine:
    """For `Client`, what tests/firmware/port_lockstep.c is for the C source."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._arrived, self.seconds = exchange, b"", 0.0

    def write(self, data: bytes) -> None:
        self._arrived += self._exchange(data)

    def read(self) -> bytes:
        arrived, self._arrived = self._arrived, b""
        self.seconds += 0 if arrived else 0.05
        return arrived

    def client(self) -> Client:
        return Client(self, clock=lambda: self.seconds)


def python_board(commands: Sequence[Command], exchange: Exchange) -> list[list[str]]:
    """`Client`, with the results worded as tests/firmware/board.c prints them; any lost link is -1."""
    client, results = LockstepLine(exchange).client(), []
    for verb, *words in commands:
        try:
            found = getattr(client, verb)(*words)
            values = [0, found]
            if verb == "classify":
                numbers = round(found.confidence * CERTAIN), UNKNOWN.index(found.unknown), found.version
                values = [0, found.task or "", found.class_id, found.label, *numbers]
        except Refusal as refusal:
            values = [int(refusal.code), refusal]
        except LinkError:
            values = [-1, ""]
        results.append([str(value) for value in values])
    return results


class NoisyLink:
    """Damages `share` of the frames each way, and also repeats frames, delays replies and restarts the bridge."""

    def __init__(self, device: Device, seed: int, share: float, restarts: float) -> None:
        self._device, self._random, self._share, self._restarts = device, random.Random(seed), share, restarts
        self._host, self._late = Host(device, number=NUMBERS - 100), b""  # so that the numbers wrap
        self.counts: Counter[str] = Counter()

    def __call__(self, frame: bytes) -> bytes:
        self.counts["frames_from_board"] += 1
        if self._happens("restarted", self._restarts):
            self._host = Host(self._device, number=self._random.randrange(NUMBERS))
        copies = 1 + self._happens("repeated", self._share / 5)
        replies = self._host.feed(b"".join(self._damaged(frame) for _ in range(copies)))
        arrived, self._late = self._late + self._damaged(replies), b""
        if self._happens("delayed", self._share / 5):
            arrived, self._late = b"", arrived
        return arrived

    def _happens(self, what: str, chance: float) -> bool:
        happens = self._random.random() < chance
        self.counts[what] += happens
        return happens

    def _damaged(self, sound: bytes) -> bytes:
        data, chance = bytearray(sound), self._random
        while data and chance.random() < self._share:
            at, harm = chance.randrange(len(data)), chance.choice(("flipped", "dropped", "inserted"))
            span = chance.choice((1, 1, 1, 5, 300))
            self.counts[harm] += 1
            if harm == "flipped":
                data[at] ^= 1 << chance.randrange(8)
            elif harm == "dropped":
                del data[at : at + span]
            else:
                data[at:at] = chance.randbytes(span)
        return bytes(data)


def trial(board: Board, requests: int, seed: int = 0, share: float = 0.15, restarts: float = 0.0) -> dict[str, Any]:
    """Each request names a task of its own, so the device's notes show which were acted on, how often and on what."""
    chance, recorder = random.Random(seed), Recorder()
    commands: list[Command] = []
    actions, answers = [], []
    for i in range(requests):
        verb, task = chance.choice(("classify", "save", "learn")), f"task {i}"
        format, width, height = chance.choice(list(PIXEL_BYTES)), chance.randint(1, 40), chance.randint(1, 40)
        data = chance.randbytes(width * height * PIXEL_BYTES[format])
        image = (
            WireImage(Format.JPEG, 0, 0, b"\xff\xd8" + data) if i % 5 == 0 else WireImage(format, width, height, data)
        )
        pixels, label = digest(image.picture()), "x" * (1 + i % 90)
        commands.append((verb, *{"classify": (image, task), "save": (image, task, label), "learn": (task,)}[verb]))
        actions.append((verb, task, "" if verb == "learn" else pixels))
        count = len(label if verb == "save" else task)
        answers.append(["0", task, "258", pixels, "9375", "0", "7"] if verb == "classify" else ["0", str(count)])
    link = NoisyLink(recorder.device, seed, share, restarts)
    results, acted = board(commands, link), Counter(recorder.actions)
    answered = [i for i, result in enumerate(results) if int(result[0]) >= 0]
    return {
        "requests": requests,
        "answered": len(answered),
        "wrong_answers": sum(results[i] != answers[i] or not acted[actions[i]] for i in answered),
        "wrong_actions": len(set(acted) - set(actions)),
        "double_actions": sum(count - 1 for count in acted.values()),
        **link.counts,
    }


def traffic(image: WireImage) -> dict[str, int]:
    """What one image takes on a clean line, from the greeting to the answer."""
    host, counts = Host(Recorder().device), Counter({"payload": len(image.data)})

    def exchange(frame: bytes) -> bytes:
        reply = host.feed(frame)
        counts.update(frames=1, sent=len(frame), received=len(reply))
        return reply

    LockstepLine(exchange).client().classify(image)
    return dict(counts)
