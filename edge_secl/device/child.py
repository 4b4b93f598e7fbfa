"""Work in a child process, which gives all its memory back when it ends, and can be stopped before it breaks a budget.

The child runs `work(job, progress, note_device)` of one module, and talks to its parent over its standard streams.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from edge_secl.core.progress import Progress
from edge_secl.device.faults import Crashed, OutOfMemory, Unusable, address_space_is_limited
from edge_secl.device.jetson import Thermostat
from edge_secl.device.memory import Meter
from edge_secl.errors import EdgeSeclError

DEFAULT_ENVIRONMENT = {
    "CUDA_MODULE_LOADING": "LAZY",
    "GOMP_SPINCOUNT": "1000",  # torch's idle threads soon sleep, or another busy program makes training twice as slow
}
AnyChild = TypeVar("AnyChild", bound="Child")


class Child:
    """Runs jobs, one at a time. Leaving its `with` ends the process."""

    def __init__(self, module: str, meter: Meter) -> None:
        self._module, self._meter = module, meter
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self: AnyChild) -> AnyChild:
        return self

    def __exit__(self, *_: object) -> None:
        self._meter.child = None
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
        self._meter.note_device(0)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, handles: Sequence[int]) -> subprocess.Popen[bytes]:
        """Let the module load while the caller does something else. `handles` are the open files that jobs use."""
        if not self._process:
            paths = os.pathsep.join(filter(None, sys.path))
            self._process = self._meter.child = subprocess.Popen(
                [sys.executable, "-m", __name__, self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if address_space_is_limited() else None,  # its errors would mislead
                pass_fds=handles,
                env={**DEFAULT_ENVIRONMENT, **os.environ, "PYTHONPATH": paths},
                cwd=Path(__file__).parents[2],  # never the user's folder, where a file could shadow a library
                start_new_session=True,  # Ctrl-C is the parent's to answer
            )
        return self._process

    def run(self, job: Any, handles: Sequence[int], progress: Progress) -> Any:
        process = self.start(handles)
        assert process.stdin and process.stdout
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            while True:
                match pickle.load(process.stdout):
                    case "progress", state:
                        progress(*state)
                    case "device", used:
                        self._meter.note_device(used)
                    case "error", error:
                        raise error
                    case "result", result:
                        return result
        if process.wait() == -signal.SIGKILL or address_space_is_limited():  # killed by the meter, or by the kernel
            raise OutOfMemory
        raise Crashed(f"Learning stopped with exit code {process.returncode}. `edge-secl doctor` checks the install.")


def main() -> None:
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that a library's print cannot get into the channel
    work = import_module(sys.argv[1]).work

    def send(kind: str, content: Any) -> None:
        try:
            pickle.dump((kind, content), channel)
            channel.flush()
        except BrokenPipeError:
            os._exit(1)

    def receive() -> None:
        """Ends the process, even in the middle of a job, once the parent is gone."""
        try:
            while True:
                jobs.put(pickle.load(parent))
        finally:
            os._exit(1)

    parent = os.fdopen(os.dup(0), "rb")  # the interpreter could not exit while a thread reads its own stdin
    jobs: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=receive, daemon=True).start()
    progress = Thermostat().pausing(lambda *state: send("progress", state))
    while True:
        try:
            send("result", work(jobs.get(), progress, lambda used: send("device", used)))
        except (EdgeSeclError, OutOfMemory, Unusable, OSError) as error:
            send("error", error)


if __name__ == "__main__":
    main()
