"""Running the service: its address, its start and its end."""

import ctypes
import errno
import gc
import re
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from edge_secl.core.threads import cores
from edge_secl.errors import InputError
from edge_secl.inference.providers import choose_batch, choose_providers
from edge_secl.inference.reloader import Reloader
from edge_secl.station.http.budget import Budget
from edge_secl.station.http.changes import Setup
from edge_secl.station.http.connections import Server
from edge_secl.station.http.lessons import Lessons, prepare_store
from edge_secl.station.http.limits import MIB, Limits
from edge_secl.station.http.middleware import is_loopback
from edge_secl.station.http.routes import Service, build_app
from edge_secl.station.http.workers import MOST_WORKERS, Workers

# For glibc's mallopt. With a heap for each thread, a reload's and a large image's memory would never be reused. Left to
# itself, it also raises the size from which a block goes back to the system when it is freed.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
ALLOCATOR = {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 4 * MIB, M_TRIM_THRESHOLD: 8 * MIB}


def check_access(host: str, token: str | None, waived: bool, teaching: bool = False) -> None:
    if token is not None and not re.fullmatch("[!-~]+", token):
        raise InputError("A token is ASCII with no spaces, and not empty. `openssl rand -hex 16` makes one.")
    if token and waived:
        raise InputError("Both a token and --no-token were given. Drop one; the token may be in $EDGE_SECL_TOKEN.")
    if teaching and not (token or is_loopback(host)):
        raise InputError(
            f"Other machines could reach {host!r} and change the model, so --teach needs a token there. Set "
            "$EDGE_SECL_TOKEN or give --token."
        )
    if not (token or waived or is_loopback(host)):
        raise InputError(
            f"Other machines could reach {host!r}, so it needs a token. Set $EDGE_SECL_TOKEN or give --token; "
            "or give --no-token to let anyone on the network ask."
        )


def serve(
    path: Path,
    announce: Callable[[dict[str, Any]], None],
    *,
    host: str,
    port: int,
    token: str | None,
    waived: bool,
    provider: str,
    threads: int | None,
    batch: int | None,
    limits: Limits,
    teaching: Setup | None = None,
    source: str | None = None,
) -> None:
    """Answer until SIGINT or SIGTERM, then finish the requests in hand. `source` is a camera's."""
    check_access(host, token, waived, teaching is not None)
    threads = threads or cores()
    with suppress(AttributeError):
        for setting in ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(*setting)
    budget = Budget(limits, images=min(threads, MOST_WORKERS) * (batch or 1))
    with ExitStack() as running:
        listener, providers = running.enter_context(listen(host, port)), choose_providers(provider)
        camera = lessons = None
        if source is not None:
            from edge_secl.station.live import Camera  # PyAV is large

            camera = running.enter_context(Camera(source))
        if teaching:
            prepare_store(teaching)
        reloader = running.enter_context(Reloader(path, budget, threads=threads, providers=providers))
        first = reloader.current
        batch = batch or choose_batch(first.first, providers)
        workers = running.enter_context(closing(Workers(threads, batch, limits, budget)))
        if teaching:
            lessons = running.enter_context(closing(Lessons(teaching, reloader, limits)))
        app = build_app(Service(reloader, workers, limits, lessons, camera), token, is_loopback(host))
        server = Server(app, limits)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has shut down
            signal.signal(number, server.handle_exit)
        budget.check()
        announce(
            {
                "url": f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}",
                "version": first.version,
                "tasks": list(first.tasks),
                "provider": first.provider,
                "batch": batch,
            }
        )
        gc.freeze()  # or each reload's collection would walk every import, and stall all requests
        server.run([listener])


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Stop what has it, or give another --port.") from error
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port.") from error
    # asyncio leaves this off for a socket that it did not make, and each kept-alive answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
