"""Standard output and error that may be full, closed, or read by nobody."""

import io
import os
import sys
from typing import Any, TextIO

from edge_secl.errors import EdgeSeclError


class OutputError(EdgeSeclError):
    """A command's results cannot be written."""


class _Stream(io.FileIO):
    """A stream that drops what it cannot write. If it is `vital`, the first failure ends the command instead."""

    vital = False

    def write(self, data: Any) -> int:
        try:
            left = memoryview(data)
            while left:
                left = left[super().write(left) :]
            return len(data)
        except OSError as error:
            if not self.vital:
                return len(data)
            self.vital = False  # or Python's last flush would report it again
            if isinstance(error, BrokenPipeError):  # the reader has all that it wants, as `head` has
                raise SystemExit(1) from None
            raise OutputError(
                f"Cannot write the output: {error.strerror}. Send it elsewhere. Any change to the store is kept."
            ) from error


def guard_streams(output_is_vital: bool) -> None:
    """Keep a full or closed stream from crashing the command.

    A failure of standard output ends the command only if `output_is_vital`. One of standard error never does, since
    work should not stop because its log has no room.
    """
    sys.stdout, sys.stderr = _guarded(sys.stdout, output_is_vital), _guarded(sys.stderr, False)


def _guarded(stream: TextIO | None, vital: bool) -> TextIO:
    raw = _Stream(stream.fileno(), "w", closefd=False) if stream else _Stream(os.devnull, "w")
    raw.vital = vital
    encoding = stream.encoding if stream else None  # it may be unable to encode a name, hence "backslashreplace"
    # With a buffer in between, a line whose write was interrupted by Ctrl-C would be written again at exit.
    return io.TextIOWrapper(raw, encoding, "backslashreplace", line_buffering=True)
