"""How much memory there is, and how much this process and its child are using."""

import ctypes
import gc
import os
import re
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import psutil

from edge_secl.core import guard
from edge_secl.device.faults import OutOfMemory, address_space_is_limited, is_out_of_memory
from edge_secl.errors import BudgetError, InputError

MIB = 1 << 20
SAFE_SHARE = 0.7  # the share of the available memory that is the budget, unless one is given
RESERVE = 100 * MIB  # training is stopped when the whole system has less than this left
SAMPLE_SECONDS = 0.01
FASTEST_GROWTH = 10 << 30  # the bytes a second by which a child can grow while it loads a CUDA build of torch
STOP_ANOTHER = "Raise --memory-budget or stop another program."
_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(text: str | int) -> int:
    """Bytes from "900MiB", "1.5 GB" or "2g". MB and GB are decimal; a lone letter is binary, as in Docker."""
    if isinstance(text, int):
        return text
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([kmgt])(ib?|b|)", text.strip().lower())
    if not found:
        raise InputError(f"Cannot read {text!r} as an amount of memory. Write a number and a unit: 900MiB or 1.5GiB.")
    return int(float(found[1]) * (1000 if found[3] == "b" else 1024) ** _UNITS[found[2]])


def resident() -> int:
    return _process(os.getpid()).memory_info().rss


_process = cache(psutil.Process)


def available(root: Path = Path("/")) -> int:
    """What can be had without swapping, here and within every cgroup that limits this process."""
    return min([psutil.virtual_memory().available, *_cgroup_headroom(root)])


def default_budget() -> int:
    return resident() + int(SAFE_SHARE * available())


def _cgroup_headroom(root: Path) -> Iterator[int]:
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers not in ("", "memory"):
                continue
            limit, usage = ("limit_in_bytes", "usage_in_bytes") if controllers else ("max", "current")
            for level in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
                folder = root / "sys/fs/cgroup" / controllers / level
                with suppress(OSError, ValueError):  # no such level in a container; "max" for no limit
                    stats = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                    reclaimable = int(stats.get("total_inactive_file", stats.get("inactive_file", 0)))
                    used = int((folder / f"memory.{usage}").read_text()) - reclaimable
                    yield int((folder / f"memory.{limit}").read_text()) - used


def release() -> None:
    gc.collect()
    trim()


def trim() -> None:
    """Hand freed memory back to the system, which glibc does not do by itself."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


class HiddenUse:
    """Measures memory that no process's RSS shows, as GPU pages on a Jetson."""

    def __init__(self) -> None:
        self._before = psutil.virtual_memory().available + resident()

    def taken(self) -> int:
        """What the system has lost since this was made, beyond this process's own growth."""
        return max(0, self._before - psutil.virtual_memory().available - resident())


class Meter:
    """Samples the memory of this process and its child, phase by phase, and holds both to the budget.

    A child that nears the budget is killed, and this process is stopped at its next `guard.check`. Either way
    `OutOfMemory` is raised, and the caller may go on with a smaller plan. If that error leaves the `with`, or the peak
    was above the budget, it becomes a `BudgetError`.
    """

    MARGIN = 24 * MIB  # about what a child can touch between two samples
    LEAST_MARGIN = 2 * MIB

    def __init__(self, tidy: Callable[[], None] = release) -> None:
        """`tidy` frees memory between phases. The default collects garbage, which is too slow for quick lessons."""
        self._tidy = tidy
        self.budget: int | None = None
        self.margin = self.LEAST_MARGIN  # how near the budget this process may get; wider while a smaller plan is left
        self.phases: list[dict[str, Any]] = []
        self.child: subprocess.Popen[bytes] | None = None
        self._device, self._highest = 0, _high_water()
        self._near = False
        self._sampled, self._used = 0.0, 0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Meter":
        self.begin("plan")
        self._thread.start()
        self._outer = guard.current.set(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        guard.current.reset(self._outer)
        self._stopped.set()
        self._thread.join()
        self._sample()
        if error and is_out_of_memory(error):
            raise self.shortage() from None

    @property
    def peak_mib(self) -> float:
        return max(phase["peak_mib"] for phase in self.phases)

    @property
    def phase(self) -> str:
        return self.phases[-1]["name"]

    def begin(self, name: str) -> None:
        if self.phases:
            self._sample()
            self._check_peak()
            self._tidy()
        self._near = False
        self.phases.append({"name": name, "start": time.time(), "seconds": 0.0, "peak_mib": 0.0})
        self._sample()

    def check(self, ahead: int = 0) -> None:
        if ahead or time.monotonic() > self._sampled + SAMPLE_SECONDS / 10:
            self._sample(ahead)
        self._check_peak()
        if self._near:
            raise OutOfMemory

    def shortage(self) -> BudgetError:
        """The error for work that cannot go on."""
        cause, remedy = f"Memory ran short in the phase `{self.phase}`, even with the smallest plan.", STOP_ANOTHER
        if address_space_is_limited():
            remedy = "Raise `ulimit -v`, which counts far more than the memory in use."
        if self.budget and self.peak_mib * MIB > self.budget:
            cause = f"The plan fell short: {self.peak_mib:.0f} MiB were in use, and the budget is {self.budget >> 20}."
            remedy = f"Pass --memory-budget {5 * ceil(self.peak_mib * 1.25 / 5)}MiB or more."
        return BudgetError(f"{cause} {remedy} The model is as it was.")

    def note_device(self, used: int) -> None:
        """Memory on the GPU, which RSS does not show."""
        self._device = used
        self._sample()

    def _check_peak(self) -> None:
        if self.budget and self.peak_mib * MIB > self.budget:
            raise self.shortage()

    def _watch(self) -> None:
        while not self._stopped.wait(self._pause()):
            self._sample()

    def _pause(self) -> float:
        """The time until the next sample: too short for a child to use up what is left of the budget."""
        if not self.child:
            return 3 * SAMPLE_SECONDS
        if not self.budget:
            return SAMPLE_SECONDS
        return min(SAMPLE_SECONDS, max(self.budget - self._used, self.MARGIN) / FASTEST_GROWTH)

    def _sample(self, ahead: int = 0) -> None:
        child, phase = self.child, self.phases[-1]
        used = resident() + self._device
        if self.budget and used + ahead > self.budget - self.margin and phase is self.phases[-1]:
            self._near = True
        if child:
            with suppress(psutil.Error):
                used += psutil.Process(child.pid).memory_info().rss
            if (
                self.budget and used + ahead > self.budget - self.MARGIN
            ) or psutil.virtual_memory().available < RESERVE:
                child.kill()
        if (highest := _high_water()) > self._highest:  # a spike between two samples
            used, self._highest = max(used, highest), highest
        phase["peak_mib"] = max(phase["peak_mib"], round(used / MIB, 1))
        phase["seconds"] = round(time.time() - phase["start"], 3)
        self._sampled, self._used = time.monotonic(), used


def _high_water() -> int:
    """The kernel's record of this process's largest RSS; 0 where it keeps none."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2].split()[0])
    return 0
