"""The station's memory budget.

Whatever is about to take memory says how much, and goes ahead once that fits beside what the process holds and what
others were promised. The process is measured each time, so nothing that it keeps is left out of the sum.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil, inf
from weakref import WeakSet

from edge_secl.device.memory import MIB, release, resident, trim
from edge_secl.errors import BudgetError, ImageTooLargeError
from edge_secl.inference.sessions import BusyError, Slot
from edge_secl.station.limits import Limits

DEFAULT = 500 * MIB  # enough for a store with one small trunk
DEFAULT_WORK = 128 * MIB  # the default always leaves this much for requests and tasks
BUILDING = 4  # building a session takes this many times the size of its weights
CONNECTIONS = 20 * MIB  # set aside for connections' buffers, and all else that is too small to ask for
ACTIVATION_BYTES = 256  # for each pixel of each image that a trunk is working on
SMALL_IMAGE = 128 * 128  # an image of up to this many pixels is covered by CONNECTIONS
KEPT_SHARE = 0.32  # the share of the budget that tasks' idle sessions may keep
# Sessions that help to pick a task are kept this long even beyond that share, or every image would rebuild them all.
ROUTING_SECONDS = 60
LEAST_WORK = 24 * MIB  # a budget that leaves less for requests is refused at the start
PATIENCE = 2.0  # if no other work ends for this many seconds, tasks' sessions are dropped to make room
JOINING = 2  # a request's body takes this many times its size while its pieces are joined


class Budget:
    """Grants memory to requests and sessions. Threads may share it."""

    def __init__(self, limits: Limits, images: int = 1, least: int = 0) -> None:
        """Make it before the model is loaded.

        `images` is how many may be in the trunks at once. The default budget is at least `least`.
        """
        self.total = limits.memory or max(DEFAULT, least)
        self._limits, self._images, self._bare = limits, images, resident()
        self._activations = self._promised = self._waiting = 0
        self._bodies: list[int] = []  # the sizes of the request bodies being handled
        self._slots: WeakSet[Slot] = WeakSet()  # weak, so that an old version's slots vanish with it
        self._changed = threading.Condition()

    @property
    def spare(self) -> int:
        """The bytes that are left, for a loop that decodes one image at a time and so need not ask for them."""
        return max(0, -self._lacking(0))

    def check(self) -> None:
        """Refuse to start if the budget leaves no room for requests."""
        with self.taking(LEAST_WORK, "Answering", BudgetError):
            pass

    @contextmanager
    def taking(self, size: int, what: str, fault: type[Exception]) -> Iterator[None]:
        """Wait until `size` more bytes fit, and reserve them. If they never can, raise `fault`.

        It blocks, so call it neither in the event loop nor inside another `taking`.
        """
        deadline = time.monotonic() + self._limits.waiting_seconds
        with self._changed:
            while self._lacking(size) > 0:
                if not self._promised:
                    self._make_room(size, what, fault)
                    break
                if time.monotonic() > deadline:
                    raise BusyError("its memory is taken")
                if not self._changed.wait(PATIENCE):  # rebuilding a task is quicker than waiting for a reload
                    self._drop(self._lacking(size))
            self._promised += size
        try:
            yield
        finally:
            self._give_back(size)

    async def admit(self, size: int) -> None:
        """Wait until a whole body fits, so that none is refused halfway. `arrived` and `answered` must follow."""
        import asyncio  # imported here so that `watch` need not load it

        deadline = time.monotonic() + self._limits.waiting_seconds
        while not self._admitted(size):
            if self._waiting >= self._limits.queue or time.monotonic() > deadline:
                raise BusyError("too many large uploads are under way")
            self._waiting += 1
            try:
                await asyncio.sleep(0.02)
            finally:
                self._waiting -= 1

    def arrived(self, size: int) -> None:
        self._give_back(JOINING * size)

    def answered(self, size: int) -> None:
        with self._changed:
            self._bodies.remove(size)

    def has_space(self, slot: Slot) -> bool:
        with self._changed:
            kept = sum(other.size for other in self._droppable())
            return kept + slot.size <= KEPT_SHARE * self.total and self._lacking(BUILDING * slot.size + LEAST_WORK) <= 0

    @contextmanager
    def filling(self, slot: Slot) -> Iterator[None]:
        with self._changed:
            self._slots.add(slot)
            if slot.essential:
                self._allow_for_trunks(slot)
            else:
                over = sum(other.size for other in self._droppable()) + slot.size - KEPT_SHARE * self.total
                self._drop(over, routed_since=time.monotonic() - ROUTING_SECONDS)
        with self.taking(BUILDING * slot.size, "Loading the model", BudgetError):
            yield
            trim()

    def _allow_for_trunks(self, new: Slot) -> None:
        """Grow the default budget for large or many trunks. A budget that the user set never grows."""
        trunks = [slot for slot in self._slots if slot.essential]
        self._activations = ACTIVATION_BYTES * self._images * sum(max(0, x.pixels - SMALL_IMAGE) for x in trunks)
        held = self._bare + sum(slot.size for slot in trunks) + CONNECTIONS + 2 * self._activations
        if not self._limits.memory:
            self.total = max(self.total, held + BUILDING * new.size + DEFAULT_WORK)

    def _lacking(self, size: int) -> int:
        return resident() + self._promised + CONNECTIONS + self._activations + size - self.total

    def _give_back(self, size: int) -> None:
        with self._changed:
            self._promised -= size
            self._changed.notify_all()

    def _admitted(self, size: int) -> bool:
        with self._changed:
            if size > MIB and sum(self._bodies) + size > self._limits.bodies:
                return False
            if self._lacking(JOINING * size) > 0:
                if self._promised or self._bodies:
                    return False
                self._make_room(JOINING * size, "Receiving the body", ImageTooLargeError)
            self._promised += JOINING * size
            self._bodies.append(size)
            return True

    def _make_room(self, size: int, what: str, fault: type[Exception]) -> None:
        release()
        while (lacking := self._lacking(size)) > 0:
            beyond = lacking - sum(slot.size for slot in self._droppable())
            if beyond <= 0:
                self._drop(lacking)
            elif beyond <= sum(self._bodies) - max(self._bodies, default=0):
                raise BusyError("other uploads have its memory")
            else:
                least = 5 * ceil((self.total + beyond) / (5 * MIB))
                raise fault(
                    f"{what} takes {ceil(size / MIB)} MiB, which the memory budget of "
                    f"{self.total / MIB:.0f} MiB does not leave. Start it with --memory-budget {least}MiB or more."
                )

    def _droppable(self) -> list[Slot]:
        return [slot for slot in self._slots if slot.session and not slot.essential]

    def _drop(self, size: float, routed_since: float = inf) -> None:
        """Free `size` bytes by dropping the sessions used longest ago, except those that routed
        since `routed_since`.
        """
        if size > 0:
            for slot in sorted(self._droppable(), key=lambda slot: slot.used):
                if size > 0 and not (slot.routes and slot.used > routed_since):
                    slot.session, size = None, size - slot.size
            trim()
