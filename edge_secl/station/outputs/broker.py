"""A connection to an MQTT broker, which paho keeps trying for ever."""

import logging
import os
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from edge_secl.errors import InputError
from edge_secl.station.addresses import escaped, shown
from edge_secl.station.outputs.discovery import BIRTH_TOPIC, status_topic

PORTS = {"mqtt": 1883, "mqtts": 8883}
# We drop a broker that is silent for twice this long. A broker that stops hearing from us publishes `offline`.
KEEPALIVE_SECONDS = 3
CONNECT_SECONDS = 3
RETRY_SECONDS = 1
LONGEST_ORDER = 1024  # the most bytes that are read of an incoming command
WINDOW = 20  # the most messages that may await their acknowledgement
log = logging.getLogger(__name__)


class Broker:
    """A connection to a broker.

    paho's callbacks run under its locks, so they only update counts and set `news`. Only `on_awake` may publish.
    """

    def __init__(self, url: str, device: str, ca: str | os.PathLike[str] | None, discovery: bool) -> None:
        self.name = shown(url)
        self.news = threading.Event()
        self.on_awake: Callable[[], None] = lambda: None
        self.orders: dict[str, Callable[[str], object]] = {}  # what to do with the text of each topic's messages
        # Counts our connections and Home Assistant's restarts. After each, listeners must be told everything again.
        self.greetings = 0
        self.sent = self.acknowledged = 0
        self._asking, self._replied = False, 0.0
        self._discovery = discovery
        self._fault: str | None = None
        self._closed = False
        # A fixed client id lets a restart replace the old connection, whose `offline` message could otherwise arrive
        # late.
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"edge-secl-{device}")
        self._configure(url, ca)
        client.will_set(status_topic(device), "offline", qos=1, retain=True)
        client.reconnect_delay_set(RETRY_SECONDS, RETRY_SECONDS)
        client.on_connect, client.on_connect_fail = self._connected, self._unreachable
        client.on_disconnect, client.on_publish, client.on_message = self._lost, self._published, self._heard
        client.on_socket_open, client.on_unsubscribe = self._opened, self._answered

    def _configure(self, url: str, ca: str | os.PathLike[str] | None) -> None:
        try:
            parts = urlsplit(escaped(url.strip()))
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            usable = parts.scheme in PORTS and host and port != 0 and parts.path in ("", "/") and not parts.query
        except ValueError:
            usable = False
        if not usable:
            raise InputError(
                f"Cannot use {self.name!r} as a broker. Write mqtt://[USER:PASSWORD@]HOST[:PORT], or mqtts."
            )
        if parts.username:
            self._client.username_pw_set(unquote(parts.username), parts.password and unquote(parts.password))
        if parts.scheme == "mqtts":
            try:
                self._client.tls_set_context(ssl.create_default_context(cafile=ca))
            except OSError as error:
                raise InputError(f"Cannot read {ca}: {error.strerror}. Give --mqtt-ca a PEM certificate.") from error
        elif ca:
            raise InputError("--mqtt-ca is for TLS, and mqtt:// has none. Write mqtts://.")
        self._client.connect_timeout = CONNECT_SECONDS
        self._client.max_inflight_messages = 0  # no limit here, since `ready` enforces one
        self._client.connect_async(host, port or PORTS[parts.scheme], KEEPALIVE_SECONDS)

    def open(self) -> None:
        self._client.loop_start()

    def close(self) -> None:
        self._closed = True
        self._client.disconnect()
        self._client.loop_stop()

    @property
    def ready(self) -> bool:
        return self._client.is_connected() and self.sent - self.acknowledged < WINDOW

    def awake_since(self, moment: float) -> bool:
        """Whether the broker has replied since `moment` on the monotonic clock. If not, ping it; `on_awake` follows."""
        # Ping only once everything is acknowledged. Otherwise the broker's TCP may delay the reply until it is stale.
        if self._replied < moment and not self._asking and self.acknowledged >= self.sent:
            self._asking = True
            self._client.unsubscribe("edge-secl-control/nothing")  # the ping: only we get the reply
        return self._replied >= moment

    def publish(self, topic: str, payload: str, retain: bool = False) -> None:
        """At least once: paho sends it again on the next connection until it is acknowledged."""
        self.sent += 1
        self._client.publish(topic, payload, qos=1, retain=retain)

    def _opened(self, _: Client, __: Any, connection: Any) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # an answer follows the broker's reply at once

    def _connected(self, client: Client, _: Any, __: Any, reason: ReasonCode, ___: Any) -> None:
        if reason.is_failure:
            self._complain(f"it refuses us ({reason}). Check the user and password")
            return
        if self._fault:
            log.info("%s is back.", self.name)
        if self._discovery:
            client.subscribe(BIRTH_TOPIC)
        if self.orders:
            client.subscribe([(topic, 1) for topic in self.orders])
        self._fault, self._asking, self._replied = None, False, 0.0
        self.greetings += 1
        self.news.set()

    def _unreachable(self, *_: Any) -> None:
        error = sys.exc_info()[1]  # paho calls this while it handles the error, but does not pass it
        if isinstance(error, ssl.SSLCertVerificationError):
            self._complain(f"its certificate is not trusted ({error.verify_message}). Check the host and --mqtt-ca")
        else:
            self._complain(getattr(error, "strerror", None) or "it does not answer")

    def _lost(self, *_: Any) -> None:
        if not self._fault and not self._closed:
            self._complain("the connection is lost (if that repeats, another `watch` may have this --device-name)")

    def _complain(self, fault: str) -> None:
        if fault != self._fault:
            log.warning("%s is offline: %s. Trying again.", self.name, fault)
        self._fault = fault

    def _answered(self, *_: Any) -> None:
        self._replied, self._asking = time.monotonic(), False
        self.on_awake()
        self.news.set()

    def _published(self, *_: Any) -> None:
        self.acknowledged += 1
        self.news.set()

    def _heard(self, _: Client, __: Any, message: MQTTMessage) -> None:
        if message.retain:  # a retained message is an old one, and would arrive again with each connection
            return
        if message.topic in self.orders:
            self.orders[message.topic](message.payload[:LONGEST_ORDER].decode("utf-8-sig", "replace").strip())
        elif message.payload == b"online":
            self.greetings += 1
            self.news.set()
