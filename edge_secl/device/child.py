"""Work in a child process, which gives all its memory back when it ends, and can be stopped before it breaks a budget.

The child runs `work(job, progress, note_device)` of one module, and talks to its parent over its standard streams.
Its input is a socket, so a job can bring open files that were made after the child started.
"""

import gc
import io
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from edge_secl.core.files import Handle
from edge_secl.core.progress import Progress
from edge_secl.device.faults import Crashed, OutOfMemory, Unusable, address_space_is_limited
from edge_secl.device.jetson import Thermostat
from edge_secl.device.memory import Meter
from edge_secl.errors import EdgeSeclError

DEFAULT_ENVIRONMENT = {
    "CUDA_MODULE_LOADING": "LAZY",
    "GOMP_SPINCOUNT": "1000",  # torch's idle threads soon sleep, or another busy program makes training twice as slow
}
MOST_HANDLES = 16  # of a job
AnyChild = TypeVar("AnyChild", bound="Child")


class _Packing(pickle.Pickler):
    """Sets a job's open files aside, to be sent with it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.handles: list[Handle] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Handle):
            return None
        self.handles.append(value)
        return len(self.handles) - 1


class _Unpacking(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, handles: Sequence[int]) -> None:
        super().__init__(file)
        self._handles = handles

    def persistent_load(self, place: int) -> Handle:
        return Handle(self._handles[place])


class Child:
    """Runs jobs, one at a time. Leaving its `with` ends the process."""

    def __init__(self, module: str, meter: Meter, inherited: Sequence[int] = ()) -> None:
        """The `inherited` files stay open for as long as the child lives."""
        self._module, self._meter, self._inherited = module, meter, inherited
        self._process: subprocess.Popen[bytes] | None = None
        self._jobs: socket.socket | None = None

    def __enter__(self: AnyChild) -> AnyChild:
        return self

    def __exit__(self, *_: object) -> None:
        self._meter.child = None
        if self._process:
            with self._process:
                self._process.kill()
        if self._jobs:
            self._jobs.close()
        self._meter.note_device(0)

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self) -> None:
        """Let the module load while the caller does something else."""
        if self._process:
            return
        self._jobs, theirs = socket.socketpair()
        with theirs:
            self._process = self._meter.child = subprocess.Popen(
                [sys.executable, "-m", __name__, self._module],
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL if address_space_is_limited() else None,  # its errors would mislead
                pass_fds=self._inherited,
                env={**DEFAULT_ENVIRONMENT, **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                cwd=Path(__file__).parents[2],  # never the user's folder, where a file could shadow a library
                start_new_session=True,  # Ctrl-C is the parent's to answer
            )

    def _send(self, job: Any) -> None:
        assert self._jobs
        packing = _Packing(packed := io.BytesIO())
        packing.dump(job)
        socket.send_fds(self._jobs, [b"."], packing.handles)
        self._jobs.sendall(packed.getbuffer())

    def run(self, job: Any, progress: Progress) -> Any:
        self.start()
        process = self._process
        assert process and process.stdout
        with suppress(EOFError, ConnectionError, pickle.UnpicklingError):
            self._send(job)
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
    gc.disable()  # modules live to the end, and collecting among them as they load is a fifth of torch's import
    work = import_module(sys.argv[1]).work
    gc.freeze()
    gc.enable()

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
                handles = socket.recv_fds(parent, 1, MOST_HANDLES)[1]
                with parent.makefile("rb") as file:  # it cannot read too far: the next job waits for this one's result
                    jobs.put(_Unpacking(file, handles).load())
        finally:
            os._exit(1)

    parent = socket.socket(fileno=os.dup(0))  # the interpreter could not exit while a thread reads its own stdin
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
