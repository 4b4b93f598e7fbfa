"""Keep the bytes of a file that a writer may delete.

A mapping outlives the file's name, as an open handle does, but a model of many tasks has more tensors than a process
may have handles. Python's `mmap` keeps a handle for each mapping, so this calls the C library. No page is touched, and
so none takes memory, unless the file has gone.
"""

import ctypes
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.munmap.argtypes = ctypes.c_ssize_t, ctypes.c_size_t


class HeldFile:
    def __init__(self, path: Path) -> None:
        with path.open("rb", buffering=0) as file:
            self._size = os.fstat(file.fileno()).st_size
            self._address = _libc.mmap(None, self._size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        if self._address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        weakref.finalize(self, _libc.munmap, self._address, self._size).atexit = False  # a thread may still read

    def read(self) -> bytes:
        return ctypes.string_at(self._address, self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled copy is None, since the address means nothing in another process or after this object has gone."""
        return type(None), ()
