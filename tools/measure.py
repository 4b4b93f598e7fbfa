"""What the benchmarks share: a command measured from outside, a stream's metrics, and results as tables and JSON."""

import json
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import mean
from typing import Any

import psutil

from edge_secl.core.threads import cores

EDGE_SECL = (sys.executable, "-m", "edge_secl")


@dataclass(frozen=True)
class Measured:
    output: str
    seconds: float
    samples: list[tuple[float, float]]  # Unix time, and the summed RSS of the process tree in MiB
    code: int = 0
    errors: str = ""
    high_water_mib: float = 0.0  # of the first process alone

    @property
    def peak_mib(self) -> float:
        return max(self.high_water_mib, *(mib for _, mib in self.samples))


def measure(command: Sequence[object], interval: float = 0.01, check: bool = True) -> Measured:
    """Run `command` to its end. With `check`, if it fails so does this program, with its message and exit code."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started, samples, highest = time.perf_counter(), [], 0.0
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=errors)
        while process.poll() is None:
            samples.append((time.time(), tree_mib(process.pid)))
            with suppress(OSError, IndexError):  # it has just ended
                highest = high_water_mib(process.pid)
            time.sleep(interval)
        seconds = time.perf_counter() - started
        errors.seek(0)
        if check and process.returncode:
            print(errors.read(), file=sys.stderr)
            raise SystemExit(process.returncode)
        output.seek(0)
        return Measured(output.read(), seconds, samples, process.returncode, errors.read(), highest)


def tree_mib(pid: int) -> float:
    """The summed RSS of a process and all below it."""
    total = 0.0
    with suppress(psutil.Error, OSError):
        root = psutil.Process(pid)
        total = root.memory_info().rss / 2**20
        # psutil's `children` reads every process on the machine, which is too slow to do a hundred times a second.
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        for child in [int(word) for path in lists for word in path.read_text().split()]:
            with suppress(psutil.Error):  # between vfork and exec, a child shows its parent's memory
                if psutil.Process(child).cmdline() != root.cmdline():
                    total += tree_mib(child)
    return total


def high_water_mib(pid: int) -> float:
    """The kernel's own record of a process's largest RSS, which misses no spike."""
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def task_folders(stream: Path) -> list[Path]:
    folders = sorted(path for path in stream.glob("*") if path.is_dir())
    if not folders:
        raise SystemExit(f"{stream} has no task folders. A stream is a folder of them, learned in name order.")
    return folders


def average_accuracy(matrix: Sequence[Sequence[float]]) -> float:
    """Eq. 7 after the last task. Row t of `matrix` holds the accuracy on tasks 0 to t, after learning task t."""
    return mean(matrix[-1])


def forgetting(matrix: Sequence[Sequence[float]]) -> float:
    """How far each earlier task ends below its best, on average."""
    drops = [max(row[t] for row in matrix[t:]) - matrix[-1][t] for t in range(len(matrix) - 1)]
    return mean(drops) if drops else 0.0


def machine() -> dict[str, Any]:
    found = subprocess.run(["lscpu"], capture_output=True, text=True, check=False).stdout.splitlines()
    names = [line.partition(":")[2].strip() for line in found if line.startswith("Model name")]
    libraries = {name: version(name) for name in ("torch", "numpy")}
    return {"processor": names[0] if names else platform.machine(), "cores": cores(), **libraries}


def write_results(path: Path, results: dict[str, Any]) -> None:
    def rounded(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rounded(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [rounded(item) for item in value]
        return round(value, 4) if isinstance(value, float) else value

    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(rounded({"machine": machine(), **results}), indent=1) + "\n")
