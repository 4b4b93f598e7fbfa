"""Connections: how many there may be, and how long one may say nothing. Also keeps them from flooding the log."""

import asyncio
import logging
import re
import resource
import socket
import time
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from edge_secl.station.limits import Limits

GRACE_SECONDS = 15
MOST_HEAD = 1 << 16  # bytes of a request's line and headers; httptools itself takes any length
MOST_PIPELINED = 64  # requests sent ahead of their answers
ACCEPTED_AT_ONCE = 8  # files are opened for so many before any connection can be closed for them
BACKLOG = 2048
REPEAT_SECONDS = 60
_UPGRADE = re.compile(rb"((?:[^\r\n]+\r\n)*?)upgrade(?=:)", re.IGNORECASE)


class Connection(HttpToolsProtocol):
    """Past the limit, a new connection takes the place of the one that has gone longest without a request."""

    most = Limits.connections

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.since = time.monotonic()  # the start of its last request, or the end of its last answer
        self._unparsed = 0  # bytes since the end of a head, or a piece of a body
        self._in_head = True
        if len(self.connections) >= self.most:
            min(_connections(self.connections), key=Connection._claim).drop()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        if self._in_head and (upgrade := _UPGRADE.match(data)):  # Java offers HTTP/2 so, and httptools drops its body
            data = upgrade[1] + b"Declined" + data[upgrade.end() :]
        super().data_received(data)
        if self._unparsed > MOST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {MOST_HEAD // 1024} KiB.")

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= MOST_PIPELINED:
            raise ValueError("too many requests ahead")  # the parser answers 400, and closes
        self.since, self._unparsed, self._in_head = time.monotonic(), 0, False
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._in_head = True
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self.since = time.monotonic()
        super().on_response_complete()

    @property
    def idle(self) -> bool:
        """No request is in hand, or its client has stopped reading the answer."""
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    def drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()

    def _claim(self) -> tuple[bool, bool, float]:
        """The least goes first: one that is idle, then one that is still sending, and of those the oldest."""
        return not self.idle, not (self.idle or self.cycle.more_body), self.since


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = limits.connections if files == resource.RLIM_INFINITY else min(limits.connections, files // 2)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            http=type("Connection", (Connection,), {"most": most}),
            loop="asyncio",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            backlog=ACCEPTED_AT_ONCE,
            timeout_keep_alive=int(limits.idle_seconds) + 1,  # `on_tick` is sooner, and sees silent newcomers too
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        super().__init__(config)
        self._idle_seconds = limits.idle_seconds
        for name in ("uvicorn.error", "asyncio"):
            logging.getLogger(name).addFilter(_RARELY)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():  # asyncio has one number for the kernel's queue and for its own appetite
            listener.listen(BACKLOG)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            for connection in _connections(self.server_state.connections):
                if connection.idle and time.monotonic() - connection.since > self._idle_seconds:
                    connection.drop()
        return await super().on_tick(counter)


def _connections(protocols: set[Any]) -> list[Connection]:
    return list(protocols)


class _Rarely(logging.Filter):
    """A client can cause a message at will, so each is logged once a minute at most."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, int, object], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind = record.pathname, record.lineno, record.exc_info and record.exc_info[0]
        if time.monotonic() < self._last.get(kind, -REPEAT_SECONDS) + REPEAT_SECONDS:
            return False
        self._last[kind] = time.monotonic()
        return True


_RARELY = _Rarely()
