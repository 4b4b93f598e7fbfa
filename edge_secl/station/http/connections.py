"""The HTTP server, and the bounds on its connections: how many there may be, and how long one may be idle."""

import logging
import resource
import socket
import time
from contextlib import suppress
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from edge_secl.station.http.tls import Certificate
from edge_secl.station.limits import Limits

GRACE_SECONDS = 15
MOST_HEAD = 1 << 16  # bytes of a request's line and headers
_logged: dict[object, float] = {}


class Connection(NamedTuple):
    busy: bool  # with a request whose answer has not begun
    since: float
    socket: socket.socket


class Listener(socket.socket):
    """A listening socket that closes idle connections, and makes room when there are too many.

    uvicorn's own limits never close a connection that has sent nothing, and let idle ones lock others out.
    """

    def __init__(self, plain: socket.socket, limits: Limits) -> None:
        super().__init__(fileno=plain.detach())
        self.idle_seconds, self._gave_way = limits.idle_seconds, False
        self._most = min(limits.connections, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)
        self._open: dict[object, Connection] = {}  # by the addresses of both ends

    def accept(self) -> tuple[socket.socket, Any]:
        if self._gave_way:
            self._gave_way = False
            raise BlockingIOError  # the event loop must close that connection before it opens more files
        accepted, client = super().accept()
        self._open = {ends: known for ends, known in self._open.items() if known.socket.fileno() >= 0}
        if len(self._open) >= self._most:
            self._drop(min(self._open, key=lambda ends: (self._open[ends].busy, self._open[ends].since)))
            self._gave_way = True
        self._open[client[:2], accepted.getsockname()[:2]] = Connection(False, time.monotonic(), accepted)
        return accepted, client

    def note(self, scope: Scope, busy: bool) -> None:
        if (ends := (scope["client"], scope["server"])) in self._open:
            self._open[ends] = Connection(busy, time.monotonic(), self._open[ends].socket)

    async def drop_idle(self) -> None:
        for ends, connection in list(self._open.items()):
            if not connection.busy and time.monotonic() - connection.since > self.idle_seconds:
                self._drop(ends)

    def _drop(self, ends: object) -> None:
        with suppress(OSError):  # its client may have gone already
            self._open.pop(ends).socket.shutdown(socket.SHUT_RDWR)


def http_server(app: ASGIApp, listener: Listener, certificate: Certificate | None = None) -> uvicorn.Server:
    async def noting(scope: Scope, receive: Receive, send: Send) -> None:
        async def answer(message: Message) -> None:
            listener.note(scope, busy=False)
            await send(message)

        listener.note(scope, busy=True)
        await app(scope, receive, answer)

    for name in ("uvicorn.error", "asyncio"):
        logging.getLogger(name).addFilter(_once_a_minute)
    config = uvicorn.Config(
        noting,
        log_config=None,
        access_log=False,
        http="h11",  # httptools takes headers of any length, and drops the body of a client that offers HTTP/2
        h11_max_incomplete_event_size=MOST_HEAD,
        loop="asyncio",  # uvloop would not call the listener's `accept`
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        callback_notify=listener.drop_idle,
        timeout_notify=0,  # at every chance, which is once a second
        timeout_keep_alive=int(listener.idle_seconds) + 1,
        timeout_graceful_shutdown=GRACE_SECONDS,
        ssl_certfile=str(certificate.chain) if certificate else None,
        ssl_keyfile=str(certificate.key) if certificate else None,
    )
    return uvicorn.Server(config)


def _once_a_minute(record: logging.LogRecord) -> bool:
    """A client can cause a message at will, and must not fill the disk with it."""
    kind, minute = (record.pathname, record.lineno, record.exc_info and record.exc_info[0]), record.created // 60
    last, _logged[kind] = _logged.get(kind), minute
    return last != minute
