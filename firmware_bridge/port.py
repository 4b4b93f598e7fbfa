"""A pyserial port on which nothing blocks for ever, and the loop that keeps a `Host` connected to one."""

import errno
import logging
import select
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import serial
from serial.tools.list_ports import comports

from firmware_bridge.messages import BridgeError

if TYPE_CHECKING:
    from firmware_bridge.host import Host

if sys.platform == "win32":
    FAULTS: tuple[type[Exception], ...] = (OSError,)
else:
    import termios

    FAULTS = (OSError, termios.error)  # SerialException is an OSError, and termios.error is not

READ_SECONDS = 0.05
WRITE_SECONDS = 2.0
REOPEN_SECONDS = 0.5
PROBE_SECONDS = 5.0
FORMS = "a device such as /dev/ttyACM0, socket://HOST:PORT or rfc2217://HOST:PORT"
log = logging.getLogger(__name__)


class PortError(BridgeError):
    """A port that cannot be opened, or that has gone."""

    def __init__(self, message: str, lasting: bool = False) -> None:
        super().__init__(message)
        self.lasting = lasting  # waiting would not help


class Port:
    """`dtr` and `rts` are the states that those lines are given as the port opens; None leaves pyserial's, on."""

    def __init__(self, url: str, baud: int, dtr: bool | None = None, rts: bool | None = None) -> None:
        self.url = url
        scheme = url.lower().partition("://")[0]
        self._socket, self.remote = scheme == "socket", scheme in ("socket", "rfc2217")
        if self._socket and (dtr, rts) != (None, None):
            raise PortError(f"{url} carries no DTR or RTS. Leave out --dtr and --rts, or use rfc2217://.", True)
        try:
            self._serial = serial.serial_for_url(
                url,
                baud,
                timeout=0 if self._socket else READ_SECONDS,
                write_timeout=None if scheme == "rfc2217" else WRITE_SECONDS,  # rfc2217 refuses one, and has its own
                exclusive=True,
                do_not_open=True,
            )
            # They are not turned off by default, because that resets some ESP boards and silences TinyUSB ones.
            if dtr is not None:
                self._serial.dtr = dtr
            if rts is not None:
                self._serial.rts = rts
            self._serial.open()
        except (ValueError, OverflowError) as error:
            raise PortError(f"Cannot open {url}: {error}. Check --baud, and give --port {FORMS}.", True) from error
        except FAULTS as error:
            raise _explained(url, error, self.remote) from error

    def __enter__(self) -> "Port":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(*FAULTS):
            if not self.remote and self._serial.out_waiting:
                self._serial.reset_output_buffer()  # or closing waits for a board that does not read
        with suppress(*FAULTS):
            self._serial.close()

    def read(self) -> bytes:
        with self._in_use():
            if self._socket:  # a socket's `in_waiting` is at most 1, which would mean one call for each byte
                select.select([self._serial], [], [], READ_SECONDS)
                return self._serial.read(4096)
            return self._serial.read(max(1, self._serial.in_waiting))

    def write(self, data: bytes) -> None:
        with self._in_use():
            self._serial.write(data)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            yield
        except serial.SerialTimeoutException as error:
            raise PortError(f"The other end of {self.url} has stopped reading. Restart it.") from error
        except FAULTS as error:
            raise PortError(f"Lost {self.url}. Check the cable, and that no other program reads the port.") from error


def _explained(url: str, error: Exception, remote: bool) -> PortError:
    cause = error.__context__ or error  # pyserial wraps the system's error
    number, lasting = cause.args[0] if cause.args else None, False
    if remote and error.__context__ and (isinstance(cause, serial.SerialException) or not isinstance(cause, OSError)):
        reason, lasting = f"the address is malformed. Give {FORMS}.", True
    elif remote:
        reason = f"{getattr(cause, 'strerror', None) or cause}. Check the address, and that the serial server is on."
    elif number == errno.ENOENT:
        found = ", ".join(sorted(port.device for port in comports())) or "none"
        reason = f"there is no such port. Plug the board in, or choose another. Found: {found}."
        reason += " A Jetson's header pins, /dev/ttyTHS*, are never listed."
    elif number in (errno.EACCES, errno.EPERM):
        reason = "permission denied. Run `sudo usermod -aG dialout $USER` and log in again."
        if "ttyTHS" in url:
            reason += " If the serial console holds it: `sudo systemctl disable --now nvgetty`."
    elif number in (errno.EBUSY, errno.EAGAIN):
        reason = "another program has it. Close the serial monitor or the other bridge; `fuser -v PORT` names it."
    elif number in (errno.ENOTTY, errno.EISDIR):
        reason, lasting = f"it is not a serial port. Give {FORMS}.", True
    else:
        reason = f"{error}. Unplug the board and plug it in again."
    return PortError(f"Cannot open {url}: {reason}", lasting)


def serve(
    host: "Host",
    url: str,
    baud: int,
    stop: threading.Event,
    wait: bool = False,
    *,
    dtr: bool | None = None,
    rts: bool | None = None,
) -> None:
    """Answer until `stop` is set. A port that goes is opened again; with `wait`, so is one that was never there."""
    said = None
    while not stop.is_set():
        try:
            with Port(url, baud, dtr, rts) as port:
                wait, said = True, None
                log.info("Answering on %s", url)
                _answer(host, port, stop)
        except PortError as error:
            if not wait or (error.lasting and said is None):
                raise
            if str(error) != said:
                said = str(error)
                log.warning("%s Waiting for the port.", said)
            time.sleep(REOPEN_SECONDS)  # `stop.wait` takes a lock that a signal handler setting `stop` would wait on


def _answer(host: "Host", port: Port, stop: threading.Event) -> None:
    written = time.monotonic()
    while not stop.is_set():
        replies = host.feed(port.read())
        # A serial server that lost power never closes its connection, and only a write finds that out.
        if replies or (port.remote and time.monotonic() - written > PROBE_SECONDS):
            port.write(replies or b"\0")
            written = time.monotonic()
