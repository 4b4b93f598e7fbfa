"""Answers on MQTT, such that an old one never looks current.

No answer is retained. The status is `online` only while frames are being answered and the answers go out on time. What
waited for the broker is sent under `offline`; then come `online` and the present answers.
"""

import json
import logging
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence

from edge_secl.camera.answers import Answer
from edge_secl.camera.outputs import discovery
from edge_secl.camera.outputs.broker import Broker
from edge_secl.core.names import checked_name

QUEUE = 1000  # answers that wait for the broker; the oldest make room
LATE_SECONDS = 2.0
STALL_SECONDS = 10.0  # with no `update`, the loop is stuck: on a full pipe, say, or a dead disk
FAREWELL_SECONDS = 3.0  # that closing waits for a broker that takes nothing
log = logging.getLogger(__name__)


class Publisher:
    """While entered, a thread of its own sends. `update` never waits for the broker."""

    def __init__(
        self, url: str, device: str | None, ca: str | os.PathLike[str] | None, announces: bool, repeats: bool
    ) -> None:
        """`announces` turns discovery on. `repeats` lets a current answer be sent again to those who missed it."""
        self._device = checked_name(socket.gethostname() if device is None else device)
        self._broker = Broker(url, self._device, ca, announces)
        self._announces, self._repeats = announces, repeats
        self._lock = threading.Lock()  # for the next four
        self._queue: deque[tuple[float, Answer]] = deque(maxlen=QUEUE)
        self._online: bool | None = None  # None until the camera has been heard or missed
        self._current: Sequence[Answer] = ()
        self._updated = time.monotonic()
        self._dropped = 0
        self._retained: dict[str, str] = {}  # what the broker has been given to keep
        self._told: set[str] = set()  # topics that have had an answer since `online`
        self._greetings = 0
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Publisher":
        self._broker.open()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._broker.news.set()
        self._thread.join()
        self._broker.close()
        if lost := self._dropped + len(self._queue):
            log.warning("%d answers never reached %s.", lost, self._broker.name)

    def update(self, online: bool | None, current: Sequence[Answer], reported: Sequence[Answer]) -> None:
        """Call it for each frame, and now and then between frames."""
        with self._lock:
            news = reported or online != self._online
            self._online, self._current, self._updated = online, current, time.monotonic()
            self._dropped += max(0, len(self._queue) + len(reported) - QUEUE)
            self._queue.extend((self._updated, answer) for answer in reported)
        if news:
            self._broker.news.set()

    def _run(self) -> None:
        broker, acknowledged, progressed = self._broker, 0, time.monotonic()
        while time.monotonic() - progressed < FAREWELL_SECONDS:
            broker.news.wait(0.5)
            broker.news.clear()
            if not self._closing or broker.acknowledged != acknowledged:
                acknowledged, progressed = broker.acknowledged, time.monotonic()
            closing = self._closing
            while broker.ready and self._send_next(closing):
                pass
            if closing and broker.ready and broker.acknowledged >= broker.sent and not self._queue:
                return

    def _send_next(self, closing: bool) -> bool:
        """Bring the status up to date, and send one answer. False when there was none."""
        if self._greetings != self._broker.greetings:
            self._greetings = self._broker.greetings
            self._retained.clear()
            self._told.clear()
        with self._lock:
            now, online, current = time.monotonic(), self._online, self._current
            queued, answer = self._queue.popleft() if self._queue else (now, None)
            if now - queued > LATE_SECONDS or now - self._updated > STALL_SECONDS or (closing and answer is None):
                online = False
            if answer is None and self._dropped:
                log.warning("%d answers were dropped while %s was away.", self._dropped, self._broker.name)
                self._dropped = 0
        if online is not None:
            self._retain({discovery.status_topic(self._device): "online" if online else "offline"})
        if not online:
            self._told.clear()
        if answer:
            self._tell(answer, bool(online))
            return True
        topics = {discovery.answer_topic(self._device, each): each for each in current}
        if online and self._repeats:
            for topic in topics.keys() - self._told:
                self._tell(topics[topic], True)
        if self._announces:
            self._retain(discovery.current(self._device, self._told & topics.keys()))
        return False

    def _tell(self, answer: Answer, online: bool) -> None:
        topic = discovery.answer_topic(self._device, answer)
        if self._announces:
            self._retain(discovery.sensors(self._device, answer))
        self._broker.publish(topic, json.dumps(answer.as_json()))
        if online:
            self._told.add(topic)

    def _retain(self, messages: Mapping[str, str]) -> None:
        for topic, payload in messages.items():
            if self._retained.get(topic) != payload:
                self._retained[topic] = payload
                self._broker.publish(topic, payload, retain=True)
