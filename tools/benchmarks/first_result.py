"""How long a new user waits: `python -m tools.benchmarks.first_result`.

It runs `make demo` in a fresh clone of this checkout, with no pretrained network in the cache, and notes when each
result appears. Processor time is noted too, since other programs on the machine stretch the wait.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tools.measure import write_results

ROOT = Path(__file__).parents[2]
MILESTONES = {  # each with some words of the first line that shows it
    "installed": "edge-secl demo",
    "first_result": "of new ones right",
    "belt_counted": " passed and ",
    "page_offered": "the belt live",
}


def processor_seconds(pid: int) -> float:
    """Of a process and all its descendants, including those that have ended."""
    total = 0.0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def main() -> None:
    reached: dict[str, dict[str, float]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["git", "clone", "--quiet", ROOT, f"{scratch}/clone"], check=True)
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment |= {"HF_HUB_CACHE": f"{scratch}/networks", "PYTHONUNBUFFERED": "1"}
        started, command = time.monotonic(), ["make", "-C", f"{scratch}/clone", "demo"]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=environment, text=True
        ) as make:
            for line in make.stdout or ():
                now = {"seconds": time.monotonic() - started, "processor_seconds": processor_seconds(make.pid)}
                print(f"{now['seconds']:6.1f} s  {line}", end="", flush=True)
                reached |= {name: now for name, words in MILESTONES.items() if words in line and name not in reached}
    if make.returncode or reached.keys() != MILESTONES.keys():
        sys.exit("`make demo` did not run to its end.")
    write_results(ROOT / "results" / "first_result.json", {**reached, "load": os.getloadavg()[1]})


if __name__ == "__main__":
    main()
