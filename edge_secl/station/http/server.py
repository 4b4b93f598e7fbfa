"""Running the service: its address, its start and its end."""

import ctypes
import errno
import gc
import re
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edge_secl.core.threads import cores
from edge_secl.errors import InputError
from edge_secl.inference.providers import choose_batch
from edge_secl.model.contents import Contents
from edge_secl.settings import Settings
from edge_secl.station.http.connections import Listener, http_server
from edge_secl.station.http.middleware import is_loopback
from edge_secl.station.http.routes import Service, build_app
from edge_secl.station.http.tls import MOST_CONNECTIONS, Certificate
from edge_secl.station.http.workers import MOST_WORKERS, Workers
from edge_secl.station.limits import MIB
from edge_secl.station.settings import Teaching, WatchSettings
from edge_secl.station.station import Station
from edge_secl.station.trays import Trays
from edge_secl.store import Store
from edge_secl.store.versions import Verb

# Settings for glibc's mallopt that keep the memory down. With one heap for all threads, each can reuse what another
# freed. With fixed thresholds, large blocks go back to the system when they are freed.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8
ALLOCATOR = {M_ARENA_MAX: 1, M_MMAP_THRESHOLD: 4 * MIB, M_TRIM_THRESHOLD: 8 * MIB}
TRAYS_SHARE = 1 / 8  # of the budget, for the pictures that the page collects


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
    host: str,
    port: int,
    token: str | None,
    certificate: Certificate | None = None,
    **options: Any,
) -> None:
    """Answer until SIGINT or SIGTERM, then finish the requests in hand. `options` are those of `open_service`."""
    with suppress(AttributeError):
        for setting in ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(*setting)
    with (
        listen(host, port) as bound,
        open_service(path, **options) as service,
        Listener(
            bound, replace(service.limits, connections=MOST_CONNECTIONS) if certificate else service.limits
        ) as listener,
    ):
        server = http_server(build_app(service, token, is_loopback(host)), listener, certificate)
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn raises them again once it has shut down
            signal.signal(number, server.handle_exit)
        service.workers.budget.check()
        first, scheme = service.reloader.current, "https" if certificate else "http"
        announce(
            {
                "url": f"{scheme}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}",
                "version": first.version,
                "tasks": list(first.tasks),
                "provider": first.provider,
                "batch": service.workers.batch,
            }
        )
        gc.freeze()  # or each reload's collection would walk every import, and stall all requests
        server.run([listener])


@contextmanager
def open_service(
    path: Path,
    threads: int | None,
    batch: int | None,
    teaching: Teaching | None,
    watching: WatchSettings | None = None,
    **options: Any,
) -> Iterator[Service]:
    """Open a station, with worker threads for requests and, if it has a camera, a thread that inspects.

    `watching` has the options of `watch`. Further `options` are `Station`'s.
    """
    if teaching:
        _prepare(Store(path), Settings(trunk=teaching.trunk, size=teaching.size, precision=teaching.precision))
    images = min(threads or cores(), MOST_WORKERS) * (batch or 1) + bool(options.get("source"))
    timeout = (watching or WatchSettings()).timeout
    with Station(path, threads=threads, images=images, teaching=teaching, timeout=timeout, **options) as station:
        batch = batch or choose_batch(station.model.current.first, station.providers)
        workers = station.enter_context(closing(Workers(station.threads, batch, station.limits, station.budget)))
        inspector = trays = None
        if station.teacher:
            station.teacher.stand_by()
            trays = Trays(station.model, int(TRAYS_SHARE * station.budget.total))
        if station.camera:
            from edge_secl.station.http.inspector import Inspector  # PyAV is large

            inspector = station.enter_context(Inspector(station, watching, trays))
        yield Service(
            station.model, workers, station.limits, station.drift, station.teacher, station.camera, inspector, trays
        )


def _prepare(store: Store, settings: Settings) -> None:
    """Make the store if there is none. Its trunk is fetched now, while someone is at the terminal to see a fault."""
    from edge_secl.learning.views import model_for

    if not store.exists():
        with store.writing():
            if not store.exists():
                store.commit(Contents().with_model(model_for(Contents(), settings)), Verb.CREATE, "the store")
    elif settings.trunk or settings.precision != Settings.precision:
        model_for(store.contents(), settings)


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
