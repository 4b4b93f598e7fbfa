"""Publishes answers on MQTT in such a way that an old one never looks current.

No answer is retained. The status is `online` only while frames are being answered and the answers go out on time. An
answer that is late, because its frame is old or the broker was slow, is sent while the status is `offline`. After that
come `online` and the current answers.

A hung broker would deliver whatever it holds when it wakes, so an answer is sent only after a fresh sign of life.
"""

import json
import logging
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

from edge_secl.core.names import checked_name
from edge_secl.errors import InputError
from edge_secl.station.answers import Answer
from edge_secl.station.controls import Controls
from edge_secl.station.drift.track import Report
from edge_secl.station.jobs import Job
from edge_secl.station.outputs import discovery
from edge_secl.station.outputs.broker import WINDOW, Broker
from edge_secl.station.outputs.output import News, Output
from edge_secl.station.settings import WatchSettings
from edge_secl.station.sources.source import Source

QUEUE = 1000  # the most answers that wait for the broker; beyond that the oldest are dropped
LATE_SECONDS = 2.0
STALL_SECONDS = 10.0  # after this long without a `tell`, the loop is stuck, say on a full pipe or a dead disk
FAREWELL_SECONDS = 3.0  # how long closing waits for a broker that accepts nothing
log = logging.getLogger(__name__)


class _Queued(NamedTuple):
    answer: Answer
    since: float
    fresh_until: float


def output(settings: WatchSettings, source: Source, controls: Controls) -> Output | None:
    if settings.mqtt is None:
        return None
    repeats = not (source.triggered or controls.triggered or controls.job.find)  # a part must not be counted twice
    publisher = Publisher(settings.mqtt, settings.device_name, settings.mqtt_ca, settings.discovery, repeats)
    publisher.take_orders(controls)
    return publisher


class Publisher(Output):
    """While entered, a thread of its own sends. `tell` never waits for the broker."""

    def __init__(
        self, url: str, device: str | None, ca: str | os.PathLike[str] | None, announces: bool, repeats: bool
    ) -> None:
        """`announces` turns discovery on. `repeats` lets a current answer be sent again to those who missed it."""
        super().__init__()
        self._device = checked_name(socket.gethostname() if device is None else device)
        self._broker = Broker(url, self._device, ca, announces)
        self._broker.on_awake = self._send  # it runs on paho's thread, straight after the sign of life
        self._sending = threading.Lock()
        self._announces, self._repeats = announces, repeats
        self._lock = threading.Lock()  # guards the next six attributes
        self._queue: deque[_Queued] = deque(maxlen=QUEUE)
        self._online: bool | None = None  # None until the camera has sent a frame or timed out
        self._current: Sequence[Answer] = ()
        self._drift: dict[str, Report | None] = {}  # by topic; None for a task that has gone
        self._updated = time.monotonic()
        self._fresh_until = 0.0  # when the current answers become stale
        self._loss = f"answers never reached {self._broker.name}"
        self._unacknowledged: deque[int] = deque(maxlen=WINDOW)  # the message numbers of the last answers
        self._retained: dict[str, str] = {}  # what the broker has been given to keep
        self._told: set[str] = set()  # topics that have had an answer since `online`
        self._greetings = 0
        self._job: dict[str, str] = {}  # the retained message that names the job in force
        self._closing = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def take_orders(self, controls: Controls) -> None:
        def change_job(wanted: str) -> None:
            try:
                controls.change_job(wanted)
            except InputError as error:  # the sender hears no refusal, so the fault stays
                controls.wrong_job = str(error)
                log.warning("%s", error)

        def name_job(job: Job) -> None:
            self._job = {topic("job"): json.dumps({"number": job.number, "name": job.name})}
            self._broker.news.set()

        topic = partial(discovery.control_topic, self._device)
        self._broker.orders = {
            topic("trigger"): lambda text: controls.trigger(text or None),
            topic("job/set"): change_job,
            topic("counts/reset"): lambda _: controls.reset_counts(),
        }
        if controls.job.name:
            controls.on_job.append(name_job)
            name_job(controls.job)

    def __enter__(self) -> "Publisher":
        self._broker.open()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing = True
        self._broker.news.set()
        self._thread.join()
        self._broker.close()
        self.lost[self._loss] += len(self._queue)
        held = sum(place > self._broker.acknowledged for place in self._unacknowledged)
        self.lost[f"answers were sent to {self._broker.name}, which did not confirm them"] += held

    def tell(self, news: News) -> None:
        with self._lock:
            drift = dict.fromkeys(self._drift) | {discovery.drift_topic(self._device, x): x for x in news.drift}
            changed, self._drift = news.reported or news.online != self._online or drift != self._drift, drift
            self._online, self._current, self._updated = news.online, news.current, time.monotonic()
            if news.reported or news.fresh_for is not None:
                self._fresh_until = self._updated + (math.inf if news.fresh_for is None else news.fresh_for)
            if (dropped := len(self._queue) + len(news.reported) - QUEUE) > 0:
                warning = f"{QUEUE} answers wait for {self._broker.name}, so the oldest are being dropped."
                self.lose(self._loss, dropped, warning)
            self._queue.extend(_Queued(answer, self._updated, self._fresh_until) for answer in news.reported)
        if changed:
            self._broker.news.set()

    def _run(self) -> None:
        broker, acknowledged, progressed = self._broker, 0, time.monotonic()
        while time.monotonic() - progressed < FAREWELL_SECONDS:
            broker.news.wait(0.5)
            broker.news.clear()
            if not self._closing or broker.acknowledged != acknowledged:
                acknowledged, progressed = broker.acknowledged, time.monotonic()
            closing = self._closing
            self._send()
            with self._sending:
                if closing and broker.ready and broker.acknowledged >= broker.sent and not self._queue:
                    return

    def _send(self) -> None:
        with self._sending:
            while self._broker.ready and self._send_next(self._closing):
                pass

    def _send_next(self, closing: bool) -> bool:
        """Bring the status up to date, and send one answer. False when there is no more to do for now."""
        if self._greetings != self._broker.greetings:
            self._greetings = self._broker.greetings
            self._retained.clear()
            self._told.clear()
        with self._lock:
            now, online, current, fresh_until = time.monotonic(), self._online, self._current, self._fresh_until
            if self._queue and not self._broker.awake_since(self._queue[0].since):
                return False
            queued = self._queue.popleft() if self._queue else None
            late = now > min(queued.since + LATE_SECONDS, queued.fresh_until) if queued else closing
            if late or now - self._updated > STALL_SECONDS:
                online = False
        if not online:
            self._told.clear()
        topics = {discovery.answer_topic(self._device, each): each for each in current}
        if self._announces:  # Before the status, or sensors left by an earlier run would be available for a moment.
            self._retain(discovery.current(self._device, self._told & topics.keys()))
        if online is not None:
            self._retain({discovery.status_topic(self._device): "online" if online else "offline"})
        self._retain({topic: json.dumps(asdict(x)) if x else "" for topic, x in self._drift.items()})
        self._retain(self._job)
        if queued:
            self._publish(queued.answer, bool(online))
            return True
        untold = [topics[topic] for topic in topics.keys() - self._told] if online and now < fresh_until else []
        if untold and self._repeats:
            with self._lock:
                if not self._queue:  # or newer answers have just come
                    self._queue.extend(_Queued(answer, now, fresh_until) for answer in untold)
        else:
            for answer in untold:
                self._announce(answer, True)
        return bool(untold)

    def _publish(self, answer: Answer, online: bool) -> None:
        self._broker.publish(discovery.answer_topic(self._device, answer), json.dumps(answer.as_json()))
        self._unacknowledged.append(self._broker.sent)
        self._announce(answer, online)

    def _announce(self, answer: Answer, online: bool) -> None:
        if self._announces:
            self._retain(discovery.sensors(self._device, answer))
        if online:
            self._told.add(discovery.answer_topic(self._device, answer))

    def _retain(self, messages: Mapping[str, str]) -> None:
        for topic, payload in messages.items():
            if self._retained.get(topic) != payload:
                self._retained[topic] = payload
                self._broker.publish(topic, payload, retain=True)
