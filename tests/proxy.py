"""A proxy on loopback that loses and delays replies, as a factory's Wi-Fi does."""

import http.client
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DELAYS = (0, 0.02, 0, 0.15, 0, 0, 0.06)  # seconds, in turn, so that replies overtake each other
LOST_READS = 11  # one in so many


class _Forwarding(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, path = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if proxy.down:
            return
        service = http.client.HTTPConnection("127.0.0.1", proxy.target)
        service.request(self.command, self.path, body, dict(self.headers))
        reply = service.getresponse()
        content = reply.read()
        service.close()
        if proxy.loses(path, self.headers.get("Idempotency-Key") and (self.headers["Idempotency-Key"], self.path)):
            return
        while path in proxy.held:
            time.sleep(0.02)
        time.sleep(DELAYS[proxy.requests % len(DELAYS)])
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def handle(self):
        with suppress(OSError, http.client.HTTPException):  # either side may have gone
            super().handle()


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, target, changes):
        super().__init__(("127.0.0.1", 0), _Forwarding)
        self.target, self.changes = target, changes
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.down, self.held = False, set()
        self.requests, self.lost = 0, set()

    def loses(self, path, change):
        """The page's own files always come: a browser shows its own error for those."""
        self.requests += 1
        if change and change not in self.lost and path in self.changes:
            self.lost.add(change)
            return True
        return not change and path != "/" and not path.startswith("/page/") and self.requests % LOST_READS == 0


@contextmanager
def lossy(client, *changes):
    """In front of a service. The service acts on every request, but the first reply to each of these `changes` is lost.

    Set `down` to pass nothing on, and add a path to `held` to keep its replies back.
    """
    with _Proxy(client.base_url.port, changes) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.held.clear()
            proxy.shutdown()
