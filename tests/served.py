"""A real service on a free loopback port."""

import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx
from support import ROOT

from edge_secl.station.http.connections import Listener, http_server
from edge_secl.station.http.routes import build_app
from edge_secl.station.http.server import listen, open_service
from edge_secl.station.limits import TEACHING_MEMORY, Limits
from edge_secl.station.settings import Teaching, WatchSettings


@contextmanager
def served(path, token=None, batch=1, teach=None, camera=None, watching=None, **limits):
    """In this process, which starts at once and lets a test reach inside: yields a client and the service.

    `teach` switches teaching on, and may hold `trunk` and `size`. `watching` holds the options of `watch`.
    """
    bounds = Limits(**{"memory": 2**40} | limits)  # the tests' own memory counts too
    teaching = None if teach is None else Teaching(memory_budget=TEACHING_MEMORY, budget_flag="--teach-memory", **teach)
    opened = open_service(
        path, 1, batch, teaching, watching and WatchSettings(**watching), source=camera, provider="cpu", limits=bounds
    )
    with Listener(listen("127.0.0.1", 0), bounds) as listener, opened as service:
        server = http_server(build_app(service, token), listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with _client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
                yield client, service
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def served_by_command(*words, **options):
    """Through `edge-secl serve`: yields a client and the process."""
    command = [sys.executable, "-m", "edge_secl", "serve", "--port", "0", "--json", *map(str, words)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, **options) as process:
        try:
            with _client(json.loads(process.stdout.readline())["url"]) as client:
                yield client, process
        finally:
            process.kill()


def _client(url):
    return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=30)  # plain HTTP: skip loading roots


def until(condition):
    for _ in range(1500):
        if condition():
            return
        time.sleep(0.02)
    raise AssertionError("it did not happen within 30 s")
