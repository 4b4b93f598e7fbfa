"""Two pseudo-terminals joined like the ends of a serial cable, for trying the link with no board."""

import os
import select
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def cable(one: Path, other: Path) -> Iterator[None]:
    """While entered, the two paths are links to serial ports, and what is written to either is read from the other."""
    with ExitStack() as undo:
        masters = []
        for path in (one, other):
            master, slave = os.openpty()
            undo.callback(os.close, master)
            undo.callback(os.close, slave)  # held open, so that programs may come and go
            tty.setraw(slave)
            os.set_blocking(master, False)
            path.symlink_to(os.ttyname(slave))
            undo.callback(path.unlink, missing_ok=True)
            masters.append(master)
        unplugged = threading.Event()
        thread = threading.Thread(target=_carry, args=(masters, unplugged), daemon=True)
        thread.start()
        undo.callback(thread.join)
        undo.callback(unplugged.set)
        yield


def _carry(masters: list[int], unplugged: threading.Event) -> None:
    while not unplugged.is_set():
        for source in select.select(masters, [], [], 0.1)[0]:
            with suppress(BlockingIOError):  # as on a wire, what nobody reads is lost
                os.write(masters[1 - masters.index(source)], os.read(source, 4096))
